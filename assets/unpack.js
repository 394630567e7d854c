// The one plain script in a post's file. It unpacks the data, the style and the bundle of modules, and starts the reader.
(async () => {
  const unpacked = (id) => {
    const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (letter) => letter.charCodeAt(0));
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  };
  const [post, code] = await Promise.all([unpacked("post"), unpacked("code")]);
  for (const tag of ["style", "script"]) {
    document.head.append(Object.assign(document.createElement(tag), { textContent: code[tag] }));
  }
  modules["reader.js"].show(post);
})().catch((error) => document.body.append(`This page cannot be drawn in this browser. ${error}`));
