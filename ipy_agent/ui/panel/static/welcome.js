// What an empty panel shows: prompts that fit the data, or the way to a key.

import { button, icon, make } from "./dom.js";

const KEY_PROVIDERS = { anthropic: "Anthropic", openai: "OpenAI", gemini: "Gemini", groq: "Groq" };

export function createWelcome(say) {
  const element = make(".welcome");
  let shown = "";

  function update({ fresh, problem, suggestions = [] }) {
    element.hidden = !fresh && !problem;
    const wanted = JSON.stringify([problem, suggestions]);
    if (wanted === shown) return;
    shown = wanted;
    const offer = (label, text) => button(".offer", label, () => say(text));
    const [title, text, offers] = problem
      ? [
        "Connect a model",
        problem.split("`").map((piece, index) => index % 2 ? make("code", {}, piece) : piece),
        Object.entries(KEY_PROVIDERS).map(([name, label]) => offer(`Set a key for ${label}`, `/setkey ${name}`)),
      ]
      : [
        "What shall we look at?",
        ["The agent works in this kernel, with your variables, and leaves ordinary cells behind."],
        suggestions.map((prompt) => offer(prompt, prompt)),
      ];
    element.replaceChildren(icon("spark"), make("h2", {}, title), make("p", {}, ...text), ...offers);
  }

  return { element, update };
}
