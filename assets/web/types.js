// The shapes that the server sends. The blocks are those of ui/framework/block_types.py, where each field is explained.

/** @typedef {Record<string, any>} Values A state, or part of one. */
/** @typedef {Record<string, any>} Fields Values by dotted path. */

/**
 * @typedef {object} Press What a button does.
 * @property {string} [action]
 * @property {Values} [args]
 * @property {Fields} [assign]
 * @property {string} [command]
 * @property {string} [mend]
 */

/** @typedef {{type: "box", style: string, children: Block[], name?: string, follow?: boolean, card?: string}} Box */
/** @typedef {{type: "menu", label: string, children: Block[]}} Menu */
/** @typedef {{type: "prose", nodes: any[], style: string}} Prose */
/** @typedef {{prompt: string, when: string, reply: string, earlier: string, reward: string, is_right: boolean | null}} PlayedRow */
/** @typedef {{step: number, label: string, reward: number, score: string, check?: number, rows: PlayedRow[]}} PlayedStep */
/** @typedef {{type: "player", frames: PlayedStep[], measure: string, levels: [number, string][], plays: boolean}} Player */
/** @typedef {{type: "fold", field: string, title: string, children: Block[]}} Fold */
/** @typedef {{type: "slot", name: string}} Slot */
/** @typedef {{type: "text", text: string, style: string}} Text */
/** @typedef {{type: "link", label: string, url: string}} Link */
/**
 * @typedef {{type: "button", label: string, action?: string, args?: Values, assign?: Fields, command?: string,
 *   mend?: string, style?: string, pressed?: boolean, disabled?: boolean, hint?: string, reveals?: string}} Button
 */
/**
 * @typedef {{type: "upload", label: string, action: string, accept: string, limit: number, args?: Values,
 *   folder?: boolean, skip?: string}} Upload
 */
/** @typedef {{type: "tick", seconds: number}} Tick */
/**
 * @typedef {{type: "control", kind: "text" | "textarea" | "number" | "slider" | "check" | "select", field: string,
 *   label: string, bare?: boolean, hint?: string, placeholder?: string, fallback?: unknown, disabled?: boolean,
 *   min?: number, max?: number, step?: number | "any", maxlength?: number, rows?: number,
 *   options?: [unknown, string][], assign?: Fields, submit?: string, on_change?: string}} Control
 */
/**
 * @typedef {{type: "strip", name: string, labels: string[], marks: string[], shades?: number[], field?: string,
 *   selected?: number, assign?: Fields, tinted?: boolean, arcs?: [number, number][]}} Strip
 */
/** @typedef {{type: "chip", label: string, shade: number, assign?: Fields, hint?: string}} Chip */
/** @typedef {{type: "meter", fraction: number, label: string, signed?: boolean}} Meter */
/** @typedef {{type: "table", name: string, header: string[], rows: (string | Block)[][], selected?: number}} Table */
/** @typedef {{type: "picture", source: string, label: string, overlay?: number[][]}} Picture */
/** @typedef {{type: "pick", x?: string, y?: string, rows?: number[], custom?: string[], action?: string,
 *   assign?: Fields}} Pick */
/** @typedef {{type: "zoom", field: string, assign?: Fields}} Zoom */
/** @typedef {[string, Record<string, string | number>, ...any[]]} SvgNode A tag, its attributes and its children. */
/** @typedef {{low: number, high: number, start: number, end: number, isLog: boolean}} SketchAxis */
/**
 * @typedef {{nodes: SvgNode[], legend: [SvgNode, string][], left: number, right: number, height: number,
 *   axes: Record<string, SketchAxis>}} Sketch As in ui/framework/plots.py.
 */
/**
 * @typedef {{type: "figure", name: string, data: Values[], layout: Values, pick?: Pick, zoom?: Zoom,
 *   sketch?: Sketch}} Figure
 */
/**
 * @typedef {{type: "heads", heads: [number, number][], selected: [number, number | string], ablated: number[],
 *   sprite?: string, values?: string[], shades?: number[], name?: string, field?: string}} Heads
 */
/** @typedef {{tag: string, style: string, attributes: Record<string, string | number>, text: string}} Mark */
/** @typedef {{id: string, about: string, x: number, y: number, marks: Mark[]}} GraphNode */
/** @typedef {{id: string, about: string, source: string, target: string, line: Mark}} GraphEdge */
/** @typedef {{marks: Mark[], words: string}} GraphKey */
/**
 * @typedef {{type: "graph", name: string, width: number, height: number, ground: Mark[], nodes: GraphNode[],
 *   edges: GraphEdge[], key: GraphKey[], node_field: string, edge_field: string}} Graph
 */
/**
 * @typedef {Box | Fold | Slot | Text | Link | Button | Upload | Control | Strip | Chip | Meter | Table | Picture
 *   | Figure | Graph | Heads | Tick | Menu | Prose | Player} Block
 */

/**
 * @template B
 * @typedef {{element: HTMLElement, update: (block: B) => void}} Part A block on the page.
 */

/**
 * @typedef {object} Surface What drawing needs of a panel.
 * @property {(field: string) => any} value
 * @property {(fields: Fields, gradual?: boolean) => void} assign `gradual` is for typing and dragging.
 * @property {(press: Press) => void} press
 * @property {(chosen: Chosen[], upload: Upload) => Promise<void>} send
 * @property {() => void} redraw
 * @property {(card: string) => void} [reveal] Scrolls to a card, once it is there.
 * @property {(name: string) => Block[]} slot
 * @property {(field: string) => Block[]} messagesFor
 * @property {(command: string) => boolean} can
 * @property {boolean} [isStill] Nothing on it starts to play by itself.
 * @property {boolean} [wantsPlotly] Its sketches give way to Plotly, once that has loaded.
 */

/**
 * @typedef {object} Rules Who writes what in a tab: `Owners` in ui/framework/state.py, and its actions.
 * @property {string[]} drafts
 * @property {string[]} results
 * @property {string[]} selection
 * @property {string[]} passing
 * @property {Record<string, string>} edits
 * @property {Record<string, {job: boolean, takes: string[], givesWay: boolean, cutsIn: boolean}>} actions
 */

/** @typedef {{file: File, place?: string}} Chosen A file to upload, with its path if it is in a folder. */
/** @typedef {{tab: string, assign: Fields, action: string | null, add: Fields, args: Values}} Goto */
/** @typedef {{blocks: Block[], field?: string | null}} Notice */
/** @typedef {{message: string, fraction?: number | null}} Progress */
/**
 * @typedef {{ticket?: string, changes?: Values, progress?: Progress, partials?: number, done?: boolean,
 *   notice?: Notice, goto?: Goto, again?: {action: string, args: Values},
 *   file?: {name: string, base64: string}}} Frame
 */

/**
 * @typedef {object} Host Gradio's side of one panel.
 * @property {Record<string, (payload: Values) => Promise<string | undefined>>} server
 * @property {(file: File) => Promise<{path: string}>} upload
 * @property {(event: Values) => void} act
 */

export {};
