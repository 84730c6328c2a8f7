"""Everyday TeX as MathML, which browsers draw with no script and no font to fetch. Other TeX is shown as typed."""

import re
from collections import deque
from html import escape

from IPython.core.latex_symbols import latex_symbols

_MAX_TEX = 4000
_TOKEN = re.compile(r"\\(?:text\w*|mathrm|operatorname)\s*\{[^{}]*\}|\\[a-zA-Z]+|\\.|\d+(?:\.\d+)?|\S", re.DOTALL)
_OPERATORS = dict(
    pair.split("=")
    for pair in (
        "times=× cdot=⋅ div=÷ pm=± mp=∓ le=≤ leq=≤ ge=≥ geq=≥ ne=≠ neq=≠ approx=≈ sim=∼ equiv=≡ propto=∝ ll=≪ gg=≫ "
        "sum=∑ prod=∏ int=∫ infty=∞ partial=∂ nabla=∇ in=∈ notin=∉ subset=⊂ cup=∪ cap=∩ forall=∀ exists=∃ mid=∣ "
        "to=→ rightarrow=→ leftarrow=← Rightarrow=⇒ ldots=… dots=… cdots=⋯ circ=∘ top=⊤ |=‖"
    ).split()
)
_ACCENTS = {"hat": "^", "widehat": "^", "bar": "¯", "overline": "¯", "tilde": "~", "vec": "→", "dot": "˙"}
_FUNCTIONS = "log ln exp sin cos tan sinh cosh tanh min max arg lim det Pr".split()
_SPACES = (",", ";", ":", " ", "quad", "qquad")
_WITHOUT_EFFECT = "left right big Big bigl bigr displaystyle limits ! mathbf mathit mathcal mathbb boldsymbol".split()


def maths_html(tex: str, *, block: bool) -> str:
    try:
        if len(tex) <= _MAX_TEX:
            row = _row(tokens := deque([*_TOKEN.findall(tex), "}"]))
            if not tokens:
                return f'<math display="{"block" if block else "inline"}">{row}</math>'
    except (LookupError, RecursionError):  # an unknown command, or a brace that is never closed
        pass
    return f"<code>{escape(tex)}</code>"


def _row(tokens: deque[str]) -> str:
    """The terms up to the closing brace, each with its subscript and superscript."""
    terms = []
    while tokens[0] != "}":
        base, scripts = "<mrow></mrow>" if tokens[0] in "_^" else _atom(tokens), {}
        while tokens[0] in ("_", "^"):
            sign = tokens.popleft()
            scripts[sign] = _argument(tokens)
        below, above = scripts.get("_", ""), scripts.get("^", "")
        tag = f"m{below and 'sub'}{above and 'sup'}"
        terms.append(f"<{tag}>{base}{below}{above}</{tag}>" if scripts else base)
    tokens.popleft()
    return f"<mrow>{''.join(terms)}</mrow>"


def _argument(tokens: deque[str]) -> str:
    if tokens[0][0].isdigit() and len(tokens[0]) > 1:  # `\frac12` takes one digit at a time.
        tokens.extendleft(reversed(tokens.popleft()))
    return _atom(tokens)


def _atom(tokens: deque[str]) -> str:
    token = tokens.popleft()
    name = token[1:]
    if token == "{":
        return _row(tokens)
    if not token.startswith("\\"):
        tag = "mn" if token[0].isdigit() else "mi" if token.isalpha() else "mo"
        return f"<{tag}>{escape(token.replace('-', '−'))}</{tag}>"
    if name in ("%", "$", "&", "#", "_", "{", "}") or name in _OPERATORS:
        return f"<mo>{escape(_OPERATORS.get(name, name))}</mo>"
    if name.endswith("}"):
        words = name.partition("{")[2][:-1].replace("\\", "").replace(" ", "\N{NO-BREAK SPACE}")
        return f"<mtext>{escape(words)}</mtext>"
    if name in ("frac", "dfrac", "tfrac"):
        return f"<mfrac>{_argument(tokens)}{_argument(tokens)}</mfrac>"
    if name == "sqrt" and tokens[0] != "[":
        return f"<msqrt>{_argument(tokens)}</msqrt>"
    if name in _ACCENTS:
        return f'<mover accent="true">{_argument(tokens)}<mo>{_ACCENTS[name]}</mo></mover>'
    if name in _FUNCTIONS:
        return f'<mo lspace="0.15em" rspace="0.15em">{name}</mo>'
    if name in _SPACES:
        return '<mspace width="0.3em"></mspace>'
    if name in _WITHOUT_EFFECT:
        return _atom(tokens)
    return f"<mi>{escape(latex_symbols[token])}</mi>"
