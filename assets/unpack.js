// The one plain script in a post's file. It unpacks the data, the style and the module that shows them.
(async () => {
  const unpacked = (id) => {
    const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (letter) => letter.charCodeAt(0));
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  };
  const [post, code] = await Promise.all([unpacked("post"), unpacked("code")]);
  window.tokenglassPost = post;
  document.head.append(
    Object.assign(document.createElement("style"), { textContent: code.style }),
    Object.assign(document.createElement("script"), { type: "module", textContent: code.script }),
  );
})().catch((error) => document.body.append(`This page cannot be drawn in this browser. ${error}`));
