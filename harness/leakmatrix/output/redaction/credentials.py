"""Finds passwords and tokens, by their shape or by what they are called."""

import re
from collections.abc import Iterator

from leakmatrix.output.redaction.literals import is_in_text
from leakmatrix.output.redaction.tokens import TOKENS, WEBHOOKS
from leakmatrix.store.secrets import HIDDEN, LIKELY, PATH, SURE

# These name a secret only where its value looks random.
POSSIBLE = r"key|auth|[_-]pat"
NAME = rf"(?:(?P<sure>{SURE})|(?P<likely>{LIKELY})|(?P<possible>{POSSIBLE}))"
# A tokenizer's `pad_token="<pad>"` is no secret.
QUOTED = r"[bru]?(?:\"{3}|'{3}|['\"])(?![<\[])(?P<secret>[^'\"\\\n]{4,500})['\"]"
ANYWHERE = (
    # A password may hold a slash, but a port is no password.
    r"://(?P<secret>[^/\s'\"]{1,500}|[^/\s'\":]{1,100}:(?!\d+/)[^\s'\"]{1,400})@(?![^\s'\"/]*@)",
    r"(?i)[?&](?:key|sig|auth|[\w-]{0,30}(?:signature|token|secret|password|key))=(?P<secret>[^&\s'\"]+)",
    r"(?i)\b(?:bearer|authorization['\"]?[:=] ?['\"]?(?:basic|token)) +(?P<secret>[\w.~+/=-]{12,})",
    r"(?i)\bcookie['\"]?: ?['\"]?(?P<secret>[\w.-]{1,60}=[^\n'\"\\]{8,})",
    r"\bcurl [^\n]{0,300}?(?<= )(?:-u|--user)[ =]?[^\s:'\"]{1,100}:(?P<secret>[^\s'\"]+)",
    *WEBHOOKS,
    *TOKENS,
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?P<secret>(?:[\w+/=\s:,]|\\n|-(?!-))+)",
)
AFTER_A_NAME = (
    rf"(?i){NAME}(?:['\"]\]?)?(?:: str)? {{0,20}}[:=] {{0,20}}(?:\(\s{{0,80}})?{QUOTED}",
    rf"(?i)auth(?: ?= ?)?\(['\"][\w@.-]*['\"], ?{QUOTED}",
    rf"(?i)(?:get|getenv|setdefault|putenv)\(['\"]\w{{0,40}}{NAME}['\"], ?(?:default=)?{QUOTED}",
    rf"(?i)--[\w-]{{0,30}}{NAME}['\"],[^()]{{0,200}}?default={QUOTED}",
    rf"(?i)--[\w-]{{0,30}}{NAME}[= ](?![<\[{{-])(?P<secret>[^\s'\"\\]{{4,500}})",
)
# In code, what follows the sign would be an expression.
OUTSIDE_CODE = (rf"(?i){NAME} ?[:=] ?(?![<\[{{'\"])(?P<secret>[^\s'\",;&()\\]{{6,500}})(?![^\s'\",;&)])",)
# Such as a package's name. Every token is longer, and every other pattern needs more punctuation.
SHORT_WORD = re.compile(r"[\w.-]{0,14}")
ORDINARY = re.compile(r"[\d.]{1,7}|[A-Za-z]{1,5}")
# A script fills these in as it runs.
PLACEHOLDERS = re.compile(r"(?:%[sd]|\$?\{(?:\d?|[A-Za-z_]+)\}|:)+")
# Long, with letters and digits, and no path.
RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z]{2})(?:[A-Za-z0-9+=]{10,}|[\w+=-]{32,})")


def _patterns(text: str, is_code: bool) -> Iterator[re.Pattern[str]]:
    if SHORT_WORD.fullmatch(text):
        return iter(())
    # Most texts name no secret, and are spared the slowest patterns.
    named = AFTER_A_NAME + (() if is_code else OUTSIDE_CODE) if re.search(f"(?i){NAME}", text) else ()
    return map(re.compile, ANYWHERE + named)


def _is_secret(match: re.Match[str], is_code: bool) -> bool:
    # In `"password=" + typed + "!"`, what stands between two quotes is code.
    if is_code and not is_in_text(match.string, match.start("secret")):
        return False
    if PLACEHOLDERS.fullmatch(match["secret"]):
        return False
    groups = match.groupdict()
    if groups.get("possible"):
        return bool(RANDOM.fullmatch(match["secret"]))
    return not (groups.get("likely") and any(form.fullmatch(match["secret"]) for form in (ORDINARY, PATH)))


def find_secrets(text: str, *, is_code: bool) -> Iterator[str]:
    for pattern in _patterns(text, is_code):
        for match in pattern.finditer(text):
            if _is_secret(match, is_code):
                yield match["secret"].split(":", 1)[-1] if match[0].startswith("://") else match["secret"]


def without_secrets(text: str, *, is_code: bool) -> str:
    def hide(match: re.Match[str]) -> str:
        if not _is_secret(match, is_code):
            return match[0]
        first, last = match.span("secret")
        # Lines keep their numbers.
        stand_in = HIDDEN + "\n" * match["secret"].count("\n")
        return text[match.start() : first] + stand_in + text[last : match.end()]

    for pattern in _patterns(text, is_code):
        text = pattern.sub(hide, text)
    return text
