"""Credentials that their format identifies, whatever field holds them."""

from collector.support.mask_rule import MaskRule, create_rule

_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
"""The start of a word, which can follow an escape sequence in a repr."""
_DASH_PREFIXES = ("sk", "xai", "pplx", "glpat", "pypi", "tvly", "nvapi", "xapp", *(f"xox{kind}" for kind in "abeprs"))
_UNDERSCORE_PREFIXES = (
    *(f"gh{kind}" for kind in "pousr"),
    *("github_pat", "sk_live", "sk_test", "rk_live", "rk_test", "whsec", "hf", "gsk", "r8", "npm", "lsv2", "glsa"),
)


def _create_prefix_rule(separator: str, prefixes: tuple[str, ...]) -> MaskRule:
    prefix = f"(?:{'|'.join(prefixes)}){separator}"
    return create_rule(
        rf"{prefix}[\w-]{{8}}".encode(),
        # A digit or a capital letter distinguishes a key from an identifier such as `npm_package_description`.
        rf"{_START}{prefix}(?=[a-z_-]{{0,64}}+[A-Z0-9])[A-Za-z0-9_-]{{16,}}+",
    )


FORMAT_RULES = (
    _create_prefix_rule("-", _DASH_PREFIXES),
    _create_prefix_rule("_", _UNDERSCORE_PREFIXES),
    create_rule(rb"a[ks]ia[a-z0-9]{16}", rf"{_START}A[KS]IA[A-Z0-9]{{16}}\b"),
    create_rule(rb"aiza", rf"{_START}AIza[\w-]{{30,}}+"),
    create_rule(rb"ya29\.", rf"{_START}ya29\.[\w.-]{{20,}}+"),
    create_rule(rb"\.eyj", r"(?:(?<![\w-])|(?<=\\[nrt]))eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+(?:\.[\w-]*+)?"),
    create_rule(rb"bearer", r"(?i:bearer)(?: |%20)(?P<value>(?=[A-Za-z_-]{0,64}+\d|[\w-]{20})[\w.~+/=-]{8,}+)"),
    create_rule(
        rb"private key",
        r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----.*?(?:-----END [A-Z ]{1,40}-----|\Z)",
    ),
    create_rule(rb":(?:/|\\/){2}[^ \t\n/:@]*:[^ \t\n]+@", r"""://[^\s/:@"']{0,256}+:(?P<value>[^\s/"']{1,256})@"""),
    create_rule(
        rb"(?:key|sig|signature)=",
        r"""(?i)(?:[?&]|\\u0026)(?:key|sig|(?:x-amz-|x-goog-)?signature)=(?P<value>[^\s&"'\\]{16,}+)""",
    ),
    create_rule(rb"hooks\.slack\.com", r"hooks\.slack\.com/(?:services|workflows|triggers)/(?P<value>[\w/]++)"),
    create_rule(rb"curl", r"""curl\b[^\n]{0,256}? (?:-u|--user)[ =]?["']?[^\s:"']{1,128}+:(?P<value>[^\s"']++)"""),
    create_rule(rb"mysql", r"""mysql\w{0,8} (?:[^\n]{0,256}? )?-p["']?(?P<value>[^\s"']++)"""),
)
