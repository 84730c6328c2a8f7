// Where a chat's one element is: in the dock, or in the newest output that shows the panel. Every other such output
// gets a placeholder.

import { button, make } from "./dom.js";

/** `askForDock(wanted)` is given where there is a dock. It answers by calling `setDocked`. */
export function createPlacement(chat, askForDock) {
  let outputs = [];
  let docked = false;

  function arrange() {
    const chosen = docked ? null : outputs.at(-1);
    for (const output of outputs) {
      if (output !== chosen) output.replaceChildren(placeholder(output));
      else if (chat.element.parentNode !== output) output.replaceChildren(chat.element);
    }
    chat.restoreScroll();
  }

  function placeholder(output) {
    const bring = () => {
      outputs = [...outputs.filter((other) => other !== output), output];
      if (docked) askForDock(false);
      else arrange();
    };
    const text = docked ? "The chat is docked beside the notebook." : "The chat is shown in another cell.";
    return make(".ui.placeholder", {}, text, button(".quiet", "Bring it here", bring));
  }

  return {
    /** Add an output that shows the panel. Returns a function that removes it. */
    showIn(output) {
      outputs.push(output);
      arrange();
      return () => {
        outputs = outputs.filter((other) => other !== output);
        arrange();
      };
    },
    setDocked(wanted) {
      docked = wanted;
      arrange();
    },
    isInline: () => outputs.length > 0,
  };
}
