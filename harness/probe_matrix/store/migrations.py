"""The sentences from which the reason codes of older files are known."""

REFERENCE_RAISED = "the reference rejects the input"
CALL_RAISED = "the input is not valid for this call"
IS_RANDOM = "the result is random"
AGREED_BY_CHANCE = "the result agreed once, but differs from call to call, as unset memory does"
