"""Defines error indicators and their precedence, and maps codes, exception names and statuses to them."""

import re
from functools import lru_cache
from typing import Literal, get_args

ErrorIndicator = Literal[
    # Control flow.
    "pause",
    "cancel",
    "handoff",
    # Causes.
    "timeout",
    "rate_limit",
    "quota",
    "content_filter",
    "guardrail",
    "overloaded",
    "server_error",
    "context_length",
    "auth",
    "invalid_request",
    "invalid_arguments",
    "invalid_output",
    "not_found",
    "connection",
    "max_turns",
    # Indicators that map to a cause with a different name.
    "no_credit",  # exhausted credit that is not reported as throttling
    "invalid",  # a parsing or validation error in the span's input
    "oversized",
    "refused",  # the request was valid but declined, or the service is unavailable
    "confirmation",  # a pause if a tool returns it, a refusal if it raises it
    "bad_argument",  # a value violated a constraint
    "bad_reply",  # an unusable model response; the message may give the reason
    "bad_value",  # an invalid value, with no further detail
]

# Whole names, in lower case and without separators.
_EXACT_NAMES: dict[ErrorIndicator, str] = {
    "pause": """graphinterrupt nodeinterrupt interrupt interruptexception calldeferred approvalrequired
        humanfeedbackpending waitingforevent""",
    "cancel": """cancellederror cancelederror cancelled canceled generatorexit keyboardinterrupt aborterror aborterr 20
        apiuseraborterror underraborted errcanceled requestabortederror operationcanceledexception runcancelled
        taskcanceledexception cancellationexception workflowcancelledbyuser graphdrained clientdisconnect
        responseaborted""",
    "handoff": """parentcommand graphbubbleup skiptoolvalidation skiptoolexecution skipmodelrequest
        retrymodelrequest stopagentrun retryagentrun""",
    "timeout": "23 32001 esockettimedout",
    "rate_limit": "slowdown requestlimitexceeded provisionedthroughputexceededexception",
    "content_filter": """safety imagesafety prohibitedcontent imageprohibitedcontent blocklist spii recitation refusal
        blockedpromptexception stopcandidateexception""",
    "connection": """econnreset econnrefused econnaborted enotfound eaiagain epipe ehostunreach enetunreach underrsocket
        underrclosed readerror writeerror networkerror modelnetworkexception gaierror brokenpipeerror proxyerror
        sslerror unavailable closedresourceerror brokenresourceerror chunkedencodingerror clientoserror
        clientpayloaderror errnamenotresolved errinternetdisconnected sslcertverificationerror
        incompleteread unknownhostexception socketexception""",
    "not_found": "enoent 32601 unknowntool lookuperror",
    "auth": "eacces eperm permissionerror permissiondenied forbidden",
    "invalid_arguments": "32602 toolinvocationerror agenttoolcallerror",
    "invalid_request": """validationexception invalidargument failedprecondition outofrange alreadyexists conflicterror
        paramvalidationerror 32600""",
    "invalid_output": "malformedfunctioncall",
    "invalid": "zoderror",
    "server_error": "internal dataloss modelunavailableerror errbadresponse 32603",
    "bad_value": """valueerror typeerror keyerror indexerror rangeerror syntaxerror modelretry
        toolretryerror illegalargumentexception argumentexception numberformatexception zerodivisionerror
        isadirectoryerror notadirectoryerror fileexistserror eisdir enotdir eexist einval""",
}
_BY_NAME = {name: indicator for indicator, names in _EXACT_NAMES.items() for name in names.split()}

# Substring patterns, since each SDK adds its own prefix to the same few names. The first match wins.
_NAME_PATTERNS: dict[ErrorIndicator, str] = {
    "timeout": "timeout|timedout|deadlineexceeded",
    "quota": "insufficientquota|modelquotaexceeded",
    "no_credit": "paymentrequired|insufficientcredit|billing(error|hardlimit|notactive)",
    "rate_limit": "ratelimit|throttl|toomanyrequests|resourceexhausted|quotaexceeded",
    "guardrail": "guardrail.*(tripwire|trigger|block|raised|violat|interven)|tripwire|piidetect|blockedpii",
    "content_filter": "contentfilter|contentpolicy|responsibleaipolicy|moderationblocked|safety(block|violation)",
    "context_length": "context(length|window|overflow|limit)|prompttoolong",
    "max_turns": "max(turns|steps|iter)|(turn|step|calls?|iteration|recursion)limit|graphrecursion|usagelimitexceeded",
    "overloaded": "overloaded",
    "auth": "authenticat|auth(error|fail)|unauthori[sz]ed|permissiondenied|accessdenied|apikey|credential|expiredtoken"
    "|unrecognizedclient|token(expired|revoked)",
    "not_found": "(?<!module)notfound|nosuch|doesnotexist",
    "invalid_arguments": "invalidtool(input|arg)|invalid(arguments|args|input$)|tool(input|arg|call)\\w*(valid|pars)",
    "invalid_output": "outputpars|noobjectgenerated|outputretries|structuredoutput|agentparsing|invalidresponse"
    "|lengthfinishreason|maxtokensreached|outputtokenlimit|incompletetoolcall",
    "bad_reply": "modelbehavior",
    "invalid": "validation(error|failed)|json(decode|parse)",
    "connection": "connect(ion|or)?(error|exception|closed|reset|refused|aborted)|connector|disconnected|protocolerror",
    "server_error": "servererror|internalserver|serviceunavailable|badgateway",
    "invalid_request": "(?<!^err)badrequest|invalidrequest|unprocessable|unsupportedparam|toolarge|requestrejected",
    "refused": "declined|carderror|insufficient(funds|balance)",
    "bad_value": "^invalid(?!state|operation)|uniqueviolation|foreignkeyviolation|integrityerror",
}
_COMPILED_NAME_PATTERNS = [(re.compile(pattern), indicator) for indicator, pattern in _NAME_PATTERNS.items()]

_BY_STATUS: dict[int, ErrorIndicator] = {
    401: "auth",
    402: "no_credit",
    403: "auth",
    404: "not_found",
    407: "auth",
    408: "timeout",
    410: "not_found",
    429: "rate_limit",
    499: "cancel",
    529: "overloaded",
}

_SPECIFIC: set[ErrorIndicator] = {
    "timeout",
    "rate_limit",
    "quota",
    "no_credit",
    "content_filter",
    "guardrail",
    "context_length",
}
OVERRIDDEN_BY: dict[ErrorIndicator | None, set[ErrorIndicator]] = {
    None: set(get_args(ErrorIndicator)),
    "cancel": {"timeout"},
    "rate_limit": {"quota", "no_credit", "oversized"},
    "auth": _SPECIFIC - {"timeout", "context_length"},
    "connection": _SPECIFIC,
    "server_error": _SPECIFIC | {"overloaded"},
    "invalid_request": _SPECIFIC | {"auth"},
    "bad_reply": {"invalid_arguments", "not_found", "content_filter"},
    "bad_value": set(get_args(ErrorIndicator)) - {"bad_value", "cancel", "handoff"},
}
"""Each key is overridden by these indicators, even from a lower-priority source. Other indicators are final."""

_SEPARATOR = re.compile(r"[\W_]+")
MAX_NAME_LENGTH = 200


def refine_indicator(indicator: ErrorIndicator | None, candidate: ErrorIndicator | None) -> ErrorIndicator | None:
    """Return `candidate`, which is from a lower-priority source, if it overrides `indicator`."""
    if indicator is None:
        return candidate
    if candidate not in OVERRIDDEN_BY.get(indicator, ()):
        return indicator
    return "quota" if indicator == "rate_limit" and candidate == "no_credit" else candidate


def classify_status(status: int) -> ErrorIndicator | None:
    if not 400 <= status < 600:
        return None
    return _BY_STATUS.get(status) or ("invalid_request" if status < 500 else "server_error")


def classify_name(name: str) -> ErrorIndicator | None:
    """Classify an exception type (bare or qualified), an error code or a gRPC status name."""
    return _classify_truncated_name(name[-MAX_NAME_LENGTH:])


@lru_cache(maxsize=2048)
def _classify_truncated_name(name: str) -> ErrorIndicator | None:
    name = _SEPARATOR.sub("", name.rpartition(".")[2]).lower()
    if status := re.fullmatch(r"(?:http)?(\d{3})", name):
        return classify_status(int(status[1]))
    if name.endswith(("configerror", "configurationerror")):
        return None  # For example, `TimeoutConfigError` is not a timeout.
    return _BY_NAME.get(name) or next(
        (indicator for pattern, indicator in _COMPILED_NAME_PATTERNS if pattern.search(name)), None
    )
