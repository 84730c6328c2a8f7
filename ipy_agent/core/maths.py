"""Telling maths from prices, and plain TeX from TeX that acts."""

import re

# Pandoc's rule for single dollars, under which "$5 and $10" is prose.
MATHS = re.compile(
    r"\$\$(?P<block>[^$]{1,4000})\$\$|\\\[(?P<block2>[^$]{1,4000}?)\\\]|\\\((?P<inline2>[^$\n]{1,500}?)\\\)"
    r"|\$(?P<inline>[^\s$](?:[^$\n`]{0,500}[^\s$\\`])?)\$(?![\w$])"
)
# TeX that can link, style, load or define: MathJax would turn it into markup.
ACTIVE_TEX = re.compile(
    r"\\(href|url|style|class|cssId|data|require|unicode|includegraphics|bbox|mmlToken|setOptions|font\w*|"
    r"[gex]?def|let|(re)?new\w+|csname|Declare\w+)(?![a-zA-Z])|url\s*\(|[;\"'][^}]*:",
    re.IGNORECASE,
)
