import { toggleFullScreen } from "../viewer/controls.js";
import { AXES } from "./volume.js";

const WHEEL_PER_SLICE = 40;
const WINDOW_PER_PIXEL = 2;
const ZOOM_STEP = 1.5;
const SLICE_KEYS = { ArrowUp: 1, ArrowDown: -1, PageUp: 10, PageDown: -10 };
const HINTS = {
  window: "Drag sideways for contrast, and up or down for brightness.",
  pan: "Drag to move the picture.",
  ruler: "Drag from one point to another.",
};

/** Each is given the start of a drag, and returns what to do as it goes on. */
const DRAGS = {
  crosshair: (viewer, plane) => (event) => viewer.update({ place: plane.placeOf(event) }),
  pan(viewer, plane, start) {
    const held = plane.placeOf(start);
    return (event) => viewer.update({ centre: AXES.map((axis) => viewer.centre[axis] + held[axis] - plane.placeOf(event)[axis]) });
  },
  window(viewer, _, start) {
    const { level, width } = viewer.window;
    const moved = (event, side) => (event[side] - start[side]) * WINDOW_PER_PIXEL;
    return (event) => viewer.update({ window: { level: level + moved(event, "clientY"), width: width + moved(event, "clientX") } });
  },
  ruler(viewer, plane, start) {
    const from = plane.placeOf(start);
    return (event) => {
      const to = plane.placeOf(event);
      viewer.update({ ruler: { plane, from, to } });
      viewer.parts.hint.textContent = `${Math.hypot(...AXES.map((axis) => to[axis] - from[axis])).toFixed(1)} mm`;
    };
  },
};

/** Wires the pointer, the toolbar and the keys. */
export function attachControls(viewer) {
  const { root, parts, planes } = viewer;
  const [tools, layouts] = [parts.tools, parts.layouts].map((group) => [...group.children]);
  let current;

  /** The plane whose slices the keys step through. */
  function makeCurrent(chosen) {
    current = chosen;
    for (const plane of planes) plane.root.toggleAttribute("data-current", plane === chosen);
  }

  function stepPlane(step) {
    const next = planes.at((planes.indexOf(current) + step) % planes.length);
    if (next.root.hidden) showOnly(next.root.dataset.plane);
    else makeCurrent(next);
  }

  function setTool(name) {
    root.dataset.drag = name === root.dataset.drag ? "crosshair" : name;
    for (const button of tools) button.ariaPressed = button.value === root.dataset.drag;
    parts.hint.textContent = HINTS[root.dataset.drag] ?? "";
    viewer.update({ ruler: null });
  }

  function showOnly(type) {
    for (const plane of planes) plane.root.hidden = type !== "" && plane.root.dataset.plane !== type;
    for (const button of layouts) button.ariaPressed = button.value === type;
    if (current.root.hidden) makeCurrent(planes.find((plane) => !plane.root.hidden));
    viewer.update();
  }

  makeCurrent(planes[0]);
  for (const plane of planes) {
    const pane = plane.root;
    pane.addEventListener("pointerenter", () => makeCurrent(plane));
    pane.addEventListener("contextmenu", (event) => event.preventDefault());
    pane.addEventListener("dblclick", () => showOnly(planes.some((each) => each.root.hidden) ? "" : pane.dataset.plane));
    pane.addEventListener("pointerdown", (event) => {
      const name = [event.shiftKey ? "pan" : root.dataset.drag, "pan", "window"][event.button];
      if (!name) return;
      pane.setPointerCapture(event.pointerId);
      (pane.onpointermove = DRAGS[name](viewer, plane, event))(event);
    });
    pane.addEventListener("lostpointercapture", () => (pane.onpointermove = null));
    pane.addEventListener("wheel", wheelHandler(viewer, plane), { passive: false });
  }

  const actions = {
    home: () => viewer.update({ zoom: 1, centre: null }),
    zoomIn: () => viewer.zoomBy(ZOOM_STEP),
    zoomOut: () => viewer.zoomBy(1 / ZOOM_STEP),
    crosshair() {
      parts.crosshair.ariaPressed = !viewer.showsCrosshair;
      viewer.update({ showsCrosshair: !viewer.showsCrosshair });
    },
    fullScreen: () => toggleFullScreen(root.closest("[data-full-screen]")),
  };
  for (const [name, action] of Object.entries(actions)) parts[name].addEventListener("click", action);
  for (const button of tools) button.addEventListener("click", () => setTool(button.value));
  for (const button of layouts) button.addEventListener("click", () => showOnly(button.value));
  parts.help.popoverTargetElement = parts.keys;

  const addKeys = (keys, label, action) => viewer.shortcuts.add(keys, label, (key) => viewer.volume && action(key));
  addKeys(Object.keys(SLICE_KEYS), "One slice, or ten; also the wheel", (key) => viewer.step(current.through, SLICE_KEYS[key]));
  addKeys(["ArrowLeft", "ArrowRight"], "Previous, next plane", (key) => stepPlane(key === "ArrowLeft" ? -1 : 1));
  addKeys(["+", "=", "-"], "Zoom in, zoom out; also Ctrl and the wheel", (key) => actions[key === "-" ? "zoomOut" : "zoomIn"]());
  addKeys(["h"], "Fit to the panes", actions.home);
  addKeys(["w"], "Window; also a right drag", () => setTool("window"));
  addKeys(["g"], "Move; also a drag with Shift", () => setTool("pan"));
  addKeys(["m"], "Measure", () => setTool("ruler"));
  addKeys(["Escape"], "Put the tool away", () => setTool("crosshair"));
  addKeys(["x"], "Crosshair on or off", actions.crosshair);
  addKeys(["f"], "Full screen", actions.fullScreen);
  addKeys(["?"], "This list", () => parts.keys.togglePopover());
}

/** A mouse's notch is one slice, and a touchpad's many small turns are added up. */
function wheelHandler(viewer, plane) {
  let turned = 0;
  return (event) => {
    event.preventDefault();
    if (event.ctrlKey) return viewer.zoomBy(2 ** (-event.deltaY / 300));
    turned += event.deltaY;
    if (Math.abs(turned) < WHEEL_PER_SLICE) return;
    viewer.step(plane.through, -Math.sign(turned));
    turned = 0;
  };
}
