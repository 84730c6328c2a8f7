// What the chat shows in place of a conversation: prompts that fit the data, ways to a model, or why it is not connected.

import { button, icon, make } from "./dom.js";

const KEY_PROVIDERS = { anthropic: "Anthropic", openai: "OpenAI", gemini: "Gemini", groq: "Groq" };
const MAX_MODELS_OFFERED = 5;
const GO_ON = "Go on with the conversation";

/** `connect` is given where the chat can load the agent by itself. */
export function createWelcome(say, connect) {
  const element = make(".welcome");
  const offer = (label, text) => button(".offer", label, () => say(text));
  const keyForm = createKeyForm(say); // made once, so that a half-typed key outlasts any redrawing
  let shown = "";

  function servedModels(models = []) {
    const served = models.filter((name) => /^(ollama|compatible):/.test(name));
    return served.slice(0, MAX_MODELS_OFFERED).map((name) => offer(`Use ${name}`, `/model ${name}`));
  }

  function greeting({ suggestions = [], earlier, keyless, models }) {
    return [
      icon("spark"),
      make("h2", {}, "What shall we look at?"),
      make("p", {}, "The agent works in this kernel, with your variables, and leaves ordinary cells behind."),
      ...earlier ? [offer(GO_ON, "/resume"), withCode("p.problem", earlier)] : [],
      ...suggestions.map((prompt) => offer(prompt, prompt)),
      ...keyless
        ? [make("p.problem", {}, "With no key, a small model runs on this machine. For a better one:"), keyForm]
        : [],
      ...keyless ? servedModels(models) : [],
    ];
  }

  function parts(state) {
    if (state.unavailable) return [withCode("p", state.unavailable), button(".offer", "Try again", connect)];
    if (state.closed) {
      if (!connect) return [];
      const why = state.cutShort ? "The kernel stopped in the middle of this turn" : "The kernel has stopped";
      const goOn = !state.fresh && offer(GO_ON, "/resume");
      return [
        make("p", { role: "alert" }, `${why}, and its variables are gone.`),
        goOn,
        button(".offer", "Start afresh", connect),
      ];
    }
    if (state.asking || !state.connected) return [];
    if (state.problem) {
      const problem = withCode("p.problem", state.problem);
      return [make("h2", {}, "Connect a model"), ...servedModels(state.models), keyForm, problem];
    }
    return state.fresh ? greeting(state) : [];
  }

  function update(state) {
    const wanted = parts(state).filter(Boolean);
    const texts = JSON.stringify(wanted.map((part) => part.textContent));
    element.hidden = !wanted.length;
    if (texts === shown) return;
    shown = texts;
    const focused = keyForm.contains(document.activeElement) && document.activeElement;
    element.replaceChildren(...wanted);
    if (focused) focused.focus();
  }

  return { element, update };
}

function createKeyForm(say) {
  const options = Object.entries(KEY_PROVIDERS).map(([value, label]) => make("option", { value }, label));
  const provider = make("select.field", { "aria-label": "Provider" }, ...options);
  const attributes = {
    type: "password",
    autocomplete: "off",
    "aria-label": "API key",
    placeholder: "Paste an API key",
  };
  const key = make("input.field", { ...attributes, onkeydown: (event) => event.key === "Enter" && save() });
  function save() {
    if (key.value.trim()) say(`/setkey ${provider.value} ${key.value.trim()}`);
    key.value = "";
  }
  return make(".key-form", {}, provider, key, button(".button.primary", "Save", save));
}

/** Every second piece between backticks is code. */
function withCode(selector, text) {
  return make(selector, {}, ...text.split("`").map((piece, index) => (index % 2 ? make("code", {}, piece) : piece)));
}
