// There is one chat for each page. It sits in the newest output that shows it, or in the dock.

import { button, make } from "./dom.js";

/** `changed` hears whether the chat is docked, each time that it has moved. */
export function createSeating(element, changed) {
  let seats = [];
  let dock = null;
  let docked = false;

  function arrange() {
    const taken = docked ? null : seats.at(-1);
    for (const seat of seats) {
      if (seat !== taken) seat.replaceChildren(signpost(seat));
      else if (element.parentNode !== seat) seat.replaceChildren(element);
    }
    changed(docked);
  }

  function signpost(seat) {
    const bring = () => {
      seats = [...seats.filter((other) => other !== seat), seat];
      setDocked(false);
    };
    const text = docked ? "The chat is docked beside the notebook." : "The chat is shown in another cell.";
    const reveal = docked && button(".quiet", "Show", () => setDocked(true));
    return make(".signpost", {}, text, reveal, button(".quiet", "Bring it here", bring));
  }

  const undocked = () => setDocked(false);

  function setDocked(wanted) {
    docked = wanted;
    if (docked) dock.open(element, undocked);
    else dock?.close();
    arrange();
  }

  return {
    /** Returns a function that gives the seat up. */
    seat(seat) {
      seats.push(seat);
      arrange();
      return () => {
        seats = seats.filter((other) => other !== seat);
        arrange();
      };
    },
    useDock(given, needed) {
      dock = given;
      if (dock.wasOpen || (needed && !seats.length)) setDocked(true);
    },
    reveal() {
      if (docked) dock.open(element, undocked);
      else if (element.contains(document.activeElement)) element.scrollIntoView({ block: "nearest" });
    },
    toggle: () => setDocked(!docked),
  };
}
