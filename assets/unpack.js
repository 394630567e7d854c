// The one plain script in a post's file. It unpacks the data, the style and the modules, and starts the reader.
(async () => {
  const unpacked = (id) => {
    const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (letter) => letter.charCodeAt(0));
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  };
  const [post, { modules, style }] = await Promise.all([unpacked("post"), unpacked("code")]);
  const imports = {};
  for (const [name, source] of Object.entries(modules)) {
    // A module finds the app from its own address, which here is a blob's.
    const address = new URL(`tokenglass/web/${name}`, post.app ?? "file:///");
    const code = source.replaceAll("import.meta.url", () => JSON.stringify(address));
    imports[name] = URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
  }
  const add = (tag, properties) => document.head.append(Object.assign(document.createElement(tag), properties));
  add("style", { textContent: style });
  add("script", { type: "importmap", textContent: JSON.stringify({ imports }) });
  (await import("reader.js")).show(post);
})().catch((error) => document.body.append(`This page cannot be drawn in this browser. ${error}`));
