// Small helpers. Nothing in this folder parses a string as HTML: text only ever goes in through textContent.

export function make(tag, className = "", ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setAttribute(element, name, value) {
  if (value === undefined || value === null) element.removeAttribute(name);
  else if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);
}

/** The ground for a shade from -100 to 100: orange below zero, blue above, light enough to read text on. */
export function shadeColour(shade) {
  if (!shade) return "";
  return `rgba(${shade > 0 ? "37,122,235" : "230,120,20"},${(Math.abs(shade) * 0.0062).toFixed(3)})`;
}

/** Whether `value` differs from what this element was last given. */
export function changed(element, name, value) {
  const text = JSON.stringify(value);
  const seen = (element.seen ??= {});
  if (seen[name] === text) return false;
  seen[name] = text;
  return true;
}

export function saveFile(name, blob) {
  const link = make("a");
  link.href = URL.createObjectURL(blob);
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 10_000);
}
