// What an empty panel shows: prompts that fit the data, or the way to a key.

import { button, icon, make } from "./dom.js";

const KEY_PROVIDERS = { anthropic: "Anthropic", openai: "OpenAI", gemini: "Gemini", groq: "Groq" };

export function createWelcome(say) {
  const element = make(".welcome");
  const offer = (label, text) => button(".offer", label, () => say(text));
  let shown = "";

  const greeting = (suggestions) => [
    icon("spark"),
    make("h2", {}, "What shall we look at?"),
    make("p", {}, "The agent works in this kernel, with your variables, and leaves ordinary cells behind."),
    ...suggestions.map((prompt) => offer(prompt, prompt)),
  ];

  function setUp(problem) {
    const pieces = problem.replaceAll("`%agent /", "`/").split("`");
    return [
      make("h2", {}, "Connect a model"),
      ...Object.entries(KEY_PROVIDERS).map(([name, label]) => offer(`Set a key for ${label}`, `/setkey ${name}`)),
      make("p.problem", {}, ...pieces.map((piece, index) => index % 2 ? make("code", {}, piece) : piece)),
    ];
  }

  function update({ fresh, problem, question, suggestions = [] }) {
    element.hidden = Boolean(question) || (!fresh && !problem);
    const wanted = JSON.stringify([problem, suggestions]);
    if (wanted === shown) return;
    shown = wanted;
    element.replaceChildren(...problem ? setUp(problem) : greeting(suggestions));
  }

  return { element, update };
}
