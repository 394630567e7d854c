"""Problems as people type them: a prompt on each line, and its answer after a tab, " | " or " => "."""

import re

_SIGNS = re.compile(r"[(\[{]|[)\]}]|\t| \| | => |\|")
# LaTeX's commands that begin with an n.
_LINE_BREAK = re.compile(
    r"\\n(?!(?:eq?|eg|u|i|abla|ot|otin|mid|less|gtr|leq|geq|parallel|sim|cong|exists|subseteq|ewline|earrow|atural|"
    r"onumber|oindent|orm)(?![A-Za-z]))"
)


def with_line_breaks(line: str) -> str:
    r"""\n is a line break, but \neq stays as it is."""
    return _LINE_BREAK.sub("\n", line)


def split(line: str) -> tuple[str, str]:
    """At the last separator. A bar inside brackets is none, as in P(A|B), and nor are two bare bars, as in |x|."""
    separators: list[re.Match[str]] = []
    opened: list[int] = []  # for each bracket that is still open, how many separators stand before it
    has_one_bar = line.count("|") == 1
    for sign in _SIGNS.finditer(line):
        if sign[0] in "([{":
            opened.append(len(separators))
        elif sign[0] in ")]}":
            del separators[opened.pop() if opened else len(separators) :]
        elif sign[0] != "|" or has_one_bar:
            separators.append(sign)
            opened = [] if sign[0] == "\t" else opened  # a tab separates, whatever is open
    if not separators:
        return with_line_breaks(line.strip()), ""
    last = max(separators, key=lambda sign: (sign[0] != "|", sign.start()))
    return with_line_breaks(line[: last.start()].strip()), line[last.end() :].strip()
