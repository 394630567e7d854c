// Choosing files or a folder, or dropping or pasting them.
/** @import { Chosen, Part, Surface, Upload } from "./types.js" */
import { make, setText } from "./dom.js";

/** @param {Upload} block @param {Surface} surface @returns {Part<Upload>} */
export function upload(block, surface) {
  const [input, label] = [Object.assign(make("input"), { type: "file", multiple: true }), make("span")];
  const element = make("label", "tg-button tg-upload", label, input);
  /** Of a folder, only the files that the button takes are sent. @param {Chosen[]} chosen */
  const send = (chosen) => {
    const [suffixes, skip] = [block.accept.split(","), new RegExp(block.skip ?? "(?!)")];
    const isWanted = (/** @type {string} */ place) =>
      suffixes.some((suffix) => place.toLowerCase().endsWith(suffix)) && !skip.test(place.replace(/^[^/]*\//, ""));
    if (chosen.length)
      surface.send(
        chosen.filter(({ place }) => !place || isWanted(place)),
        block,
      );
  };
  input.onchange = () => {
    const files = [...(input.files ?? [])];
    input.value = "";
    send(files.map((file) => ({ file, place: file.webkitRelativePath || undefined })));
  };
  const update = (/** @type {Upload} */ now) => {
    block = now;
    Object.assign(input, { accept: now.accept, webkitdirectory: Boolean(now.folder) });
    setText(label, now.label);
    // The box around it is not on the page yet.
    queueMicrotask(() => {
      const compose = element.closest(".tg-compose"); // a message's attachments may land anywhere in its tab
      const zone = element.closest(".tg-dropzone") ?? compose?.closest(".tg");
      if (zone instanceof HTMLElement) takeDrops(zone, send);
      if (compose instanceof HTMLElement) takePastes(compose, send);
    });
  };
  return { element, update };
}

/** @param {HTMLElement} box @param {(chosen: Chosen[]) => void} send */
function takePastes(box, send) {
  box.onpaste = (event) => {
    const [files, types] = [event.clipboardData?.files ?? [], event.clipboardData?.types ?? []];
    // An office program puts a picture of the copied text beside the text.
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    send([...files].map((file) => ({ file })));
  };
}

/** Dragged text is left to the box that it is dropped in. @param {DragEvent} event */
const holdsFiles = (event) => event.dataTransfer?.types.includes("Files");

/** @param {HTMLElement} zone @param {(chosen: Chosen[]) => void} send */
function takeDrops(zone, send) {
  zone.ondragover = (event) => {
    if (!holdsFiles(event)) return;
    event.preventDefault();
    zone.classList.add("tg-dragging");
  };
  zone.ondragleave = () => zone.classList.remove("tg-dragging");
  zone.ondrop = async (event) => {
    if (!holdsFiles(event)) return;
    event.preventDefault();
    zone.classList.remove("tg-dragging");
    // The items can be read only now, before the first wait.
    const found = [...(event.dataTransfer?.items ?? [])].map((item) => {
      const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
      return entry?.isDirectory ? filesUnder(entry) : file ? [{ file }] : [];
    });
    send((await Promise.all(found)).flat());
  };
}

/** @param {any} entry a FileSystemEntry @returns {Promise<Chosen[]>} */
async function filesUnder(entry) {
  if (entry.isFile) return [{ file: await new Promise(entry.file.bind(entry)), place: entry.fullPath.slice(1) }];
  const reader = entry.createReader();
  /** @type {Promise<Chosen[]>[]} */
  const found = [];
  for (;;) {
    const batch = await new Promise(reader.readEntries.bind(reader));
    if (!batch.length) return (await Promise.all(found)).flat();
    found.push(...batch.map(filesUnder));
  }
}
