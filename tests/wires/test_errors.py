"""Errors as vendors document them or are reported to send them. The kinds are model-labelled."""

import json
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm.protocol.errors import ErrorInfo
from rxllm.wires.errors import classify, http_error, is_error
from tests.support.bodies import error


def verdict(info):
    return info.kind, info.retryable


@pytest.mark.parametrize(
    ("status", "kind", "retryable"),
    [
        (400, "invalid-request", False),
        (401, "auth", False),
        (402, "rate-limit", False),
        (403, "auth", False),
        (404, "not-found", False),
        (408, "timeout", True),
        (409, "provider-error", True),
        (413, "invalid-request", False),
        (422, "invalid-request", False),
        (429, "rate-limit", True),
        (498, "overloaded", True),
        (500, "provider-error", True),
        (501, "provider-error", False),
        (502, "provider-error", True),
        (503, "overloaded", True),
        (504, "timeout", True),
        (524, "timeout", True),
        (529, "overloaded", True),
    ],
)
def test_a_status_with_no_body(status, kind, retryable):
    message = f"HTTP {status}, with no body."
    assert http_error(status, {}, b"") == ErrorInfo(kind, message, retryable, status=status)


OVERFLOWS = {
    "alibaba": "Range of input length should be [1, 30720]",
    "anthropic": "prompt is too long: 213462 tokens > 200000 maximum",
    "anthropic-output": "input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000",
    "bedrock": "Input is too long for requested model.",
    "cerebras": "Please reduce the length of the messages or completion. Current length is 9000",
    "cerebras-short": "Current length is 9000 while limit is 8192",
    "compatible": "tokens in request more than max tokens allowed",
    "gemini-upload": "The file exceeds the maximum number of tokens allowed (1048575).",
    "gemini-bytes": "Request payload size exceeds the limit: 20971520 bytes.",
    "poolside": "The request exceeds the maximum allowed input length of 131,072 tokens",
    "cloudflare": "The estimated number of tokens (9000) exceeded this model context window limit (8000).",
    "cohere": "too many tokens: size limit exceeded by 25836 tokens.",
    "copilot": "prompt token count of 130000 exceeds the limit of 128000",
    "gemini": "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).",
    "llama.cpp": "request (2009 tokens) exceeds the available context size (512 tokens)",
    "llama.cpp-running": "Context size has been exceeded.",
    "lm-studio": "The number of tokens to keep from the initial prompt is greater than the context length",
    "minimax": "invalid params, context window exceeds limit",
    "mistral": "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
    "moonshot": "Your request exceeded model token limit: 262144",
    "ollama": "the input length exceeds the context length",
    "openai": "Your input exceeds the context window of this model.",
    "openai-limit": "Input tokens exceed the configured limit of 272000 tokens.",
    "sglang": "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
    "tgi": "Input validation error: `inputs` must have less than 4096 tokens. Given: 5000",
    "together": "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193.",
    "vllm": "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
    "xai": "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
    "z.ai": "Prompt exceeds max length",
}


@pytest.mark.parametrize("message", OVERFLOWS.values(), ids=OVERFLOWS)
@pytest.mark.parametrize("status", [400, 500, None])
def test_an_overflow_is_known_by_its_words(message, status):
    assert verdict(classify({"error": {"message": message}}, status)) == ("context-overflow", False)


@pytest.mark.parametrize(
    ("status", "code", "message", "kind", "retryable"),
    [
        (429, "insufficient_quota", "You exceeded your current quota.", "rate-limit", False),
        (429, "exceeded_current_quota_error", "Your account is suspended.", "rate-limit", False),
        (429, "rate_limit_exceeded", "Request too large for gpt-4o on tokens per min", "rate-limit", False),
        (413, "rate_limit_exceeded", "Request too large for model on tokens per minute", "rate-limit", False),
        (429, None, "Too many tokens, please wait before trying again.", "rate-limit", True),
        (None, None, "Too many tokens, please wait before trying again.", "rate-limit", True),
        (400, "invalid_request_error", "Your credit balance is too low.", "rate-limit", False),
        (
            400,
            "invalid_request_error",
            "You have reached your specified API usage limits.",
            "rate-limit",
            False,
        ),
        (
            400,
            None,
            "too many tokens: max tokens must be less than or equal to 4096",
            "invalid-request",
            False,
        ),
        (400, None, "max_tokens is too large: 99999.", "invalid-request", False),
        (413, "request_too_large", "Request exceeds the maximum size", "context-overflow", False),
        (400, "context_too_large", "No.", "context-overflow", False),
        (
            400,
            "string_above_max_length",
            "Invalid 'input[2].output': string too long.",
            "context-overflow",
            False,
        ),
        (
            400,
            "string_above_max_length",
            "Invalid 'input[2].call_id': string too long.",
            "invalid-request",
            False,
        ),
        (400, "string_above_max_length", "Invalid 'user': string too long.", "invalid-request", False),
        (429, "credit_balance_exhausted", "No.", "rate-limit", False),
        (429, "organization_usage_limit_exceeded", "No.", "rate-limit", False),
        (429, "project_spend_limit_exceeded", "No.", "rate-limit", False),
        (429, "FreeUsageLimitError", "No.", "rate-limit", False),
        (429, None, "Rate limit exceeded: free-models-per-day.", "rate-limit", False),
        (429, None, "余额不足或无可用资源包", "rate-limit", False),
        (400, "tool_use_failed", "Failed to call a function.", "provider-error", True),
        (400, "json_validate_failed", "Failed to generate JSON.", "provider-error", True),
        (400, None, "some/model is not a valid model ID", "not-found", False),
        (400, "model_decommissioned", "No longer supported.", "not-found", False),
        (400, "previous_response_not_found", "Previous response not found.", "invalid-request", False),
        (500, "api_error", "Overloaded", "overloaded", True),
        (None, "overloaded_error", "Try later.", "overloaded", True),
        (None, "api_error", "Internal server error", "provider-error", True),
        (None, "billing_error", "Check your plan.", "rate-limit", False),
        (None, "timeout_error", "Took too long.", "timeout", True),
        (None, "server_error", "Sorry.", "provider-error", True),
        (None, "invalid_prompt", "Flagged.", "invalid-request", False),
        (None, "invalid_image_format", "Not an image.", "invalid-request", False),
        (None, "image_content_policy_violation", "Refused.", "invalid-request", False),
    ],
)
def test_code_and_message_count_as_well_as_status(status, code, message, kind, retryable):
    info = classify({"error": {"code": code, "message": message}}, status)
    assert info == ErrorInfo(kind, message, retryable, status=status, code=code)


@pytest.mark.parametrize(
    ("name", "status", "kind", "retryable"),
    [
        ("accessDeniedException", 403, "auth", False),
        ("internalServerException", 500, "provider-error", True),
        ("modelErrorException", 424, "provider-error", True),
        ("modelStreamErrorException", 424, "provider-error", True),
        ("modelTimeoutException", 408, "timeout", True),
        ("resourceNotFoundException", 404, "not-found", False),
        ("serviceQuotaExceededException", 400, "rate-limit", True),
        ("serviceUnavailableException", 503, "overloaded", True),
        ("throttlingException", 429, "rate-limit", True),
        ("validationException", 400, "invalid-request", False),
    ],
)
def test_bedrock_exceptions_in_a_response_and_in_a_stream(name, status, kind, retryable):
    headers = {"x-amzn-errortype": f"{name}:http://example.com/"}
    assert verdict(http_error(status, headers, b'{"message": "No."}')) == (kind, retryable)
    assert classify({"__type": name, "message": "No."}) == ErrorInfo(kind, "No.", retryable, code=name)


def test_bedrock_calls_an_unknown_model_a_validation_error():
    body = b'{"message": "The provided model identifier is invalid."}'
    assert http_error(400, {"x-amzn-errortype": "ValidationException"}, body).kind == "not-found"


@pytest.mark.parametrize(
    ("name", "code", "kind", "retryable"),
    [
        ("INVALID_ARGUMENT", 400, "invalid-request", False),
        ("FAILED_PRECONDITION", 400, "invalid-request", False),
        ("UNAUTHENTICATED", 401, "auth", False),
        ("PERMISSION_DENIED", 403, "auth", False),
        ("NOT_FOUND", 404, "not-found", False),
        ("RESOURCE_EXHAUSTED", 429, "rate-limit", True),
        ("INTERNAL", 500, "provider-error", True),
        ("UNAVAILABLE", 503, "overloaded", True),
        ("DEADLINE_EXCEEDED", 504, "timeout", True),
    ],
)
def test_gemini_statuses_with_and_without_a_number(name, code, kind, retryable):
    assert verdict(classify([{"error": {"code": code, "status": name, "message": "No."}}])) == (
        kind,
        retryable,
    )
    assert verdict(classify({"error": {"status": name, "message": "No."}})) == (kind, retryable)


def test_a_bad_gemini_key_is_400():
    body = error("Renew it.", status="INVALID_ARGUMENT", details=[{"reason": "API_KEY_INVALID"}])
    assert http_error(400, {}, body).kind == "auth"


def test_a_gateway_hides_the_cause_in_metadata():
    body = error("Provider returned error", code=400, metadata={"raw": OVERFLOWS["anthropic"]})
    assert http_error(400, {}, body).kind == "context-overflow"


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after": "7"}, b"", 7),
        ({"retry-after": "7", "retry-after-ms": "6500"}, b"", 6.5),
        ({"retry-after": "1", "retry-after-ms": "0"}, b"", 1),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, b"", 0),
        ({"retry-after": "soon"}, b"", None),
        ({"retry-after": "-1"}, b"", None),
        ({"retry-after": "inf"}, b"", None),
        ({}, error("Wait.", details=[{"retryDelay": "34s"}]), 34),
        ({}, error("Please try again in 1m26.4s. Or upgrade."), 86.4),
        ({}, error("Please try again in 2h3m4s."), 7384),
        ({}, error("Please try again in 120ms."), 0.12),
        ({}, error("Please retry after 20 seconds."), 20),
        ({}, error("Try again in 2 minutes."), 120),
        ({}, error("Try again in a while."), None),
    ],
)
def test_retry_after(headers, body, seconds):
    assert http_error(429, headers, body).retry_after == seconds


def test_retry_after_as_a_date():
    date = format_datetime(datetime.now(UTC) + timedelta(days=1), usegmt=True)
    assert round(http_error(503, {"retry-after": date}, b"").retry_after / 3600) == 24


def test_the_server_may_forbid_a_retry_or_ask_for_one():
    assert verdict(http_error(500, {"x-should-retry": "false"}, b"")) == ("provider-error", False)
    assert verdict(http_error(400, {"x-should-retry": "true"}, b"")) == ("invalid-request", True)


@pytest.mark.parametrize(
    ("quota", "limit", "retryable"),
    [("PerMinute", 15, True), ("PerMinute", 0, False), ("PerDay", 250, False)],
)
def test_a_gemini_quota_is_retried_only_if_it_soon_returns(quota, limit, retryable):
    message = f"Check your plan and billing details. Quota exceeded for metric: requests, limit: {limit}"
    details = [{"violations": [{"quotaId": f"GenerateRequests{quota}PerProject"}]}]
    assert verdict(http_error(429, {}, error(message, details=details))) == ("rate-limit", retryable)


@pytest.mark.parametrize(
    ("code", "retryable"), [("1113", False), (1308, False), ("1302", True), ("1305", True)]
)
def test_only_its_code_tells_a_spent_plan_at_z_ai(code, retryable):
    assert verdict(http_error(429, {}, error("No.", code=code))) == ("rate-limit", retryable)


def test_anthropic_names_its_spend_cap_in_the_details():
    body = error("No.", type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"})
    assert verdict(http_error(429, {}, body)) == ("rate-limit", False)


@pytest.mark.parametrize("raw", ["One image.", error("One image.").decode(), {"error": "One image."}])
def test_a_gateway_error_shows_what_the_provider_said(raw):
    body = error("Provider returned error", metadata={"raw": raw})
    assert http_error(400, {}, body).message == "Provider returned error: One image."


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'{"error": "No."}', "No."),
        (b'{"detail": [{"loc": ["body"], "msg": "No."}]}', "No."),
        (b'\xef\xbb\xbf{"Message": "No."}', "No."),
        (b'data: {"error": {"message": "No."}}\n\n', "No."),
        (b'{"why": 1}', '{"why":1}'),
        (b"<h1>Bad\n  Gateway \xff</h1>", "<h1>Bad Gateway \ufffd</h1>"),
        (b"x" * 10_000, "x" * 300 + "..."),
    ],
    ids=["string", "fastapi", "bom", "sse", "unknown", "html", "long"],
)
def test_the_message_of_any_body(body, message):
    assert http_error(502, {}, body).message == message


def test_the_request_id_is_in_a_header_or_in_the_body():
    assert http_error(500, {"x-request-id": "a"}, b'{"request_id": "b"}').request_id == "a"
    assert http_error(500, {}, b'{"request_id": "b"}').request_id == "b"


def test_a_redirect_is_reported_without_its_query():
    info = http_error(307, {"location": "/elsewhere?key=secret"}, b"")
    assert info.kind == "invalid-response"
    assert "'/elsewhere'" in info.message


def test_what_counts_as_an_error_inside_200():
    errors = [{"error": "No."}, [{"error": {"code": 500}}], {"object": "error"}, {"detail": "No."}]
    answers = [{"error": None}, {"message": {"content": "Hi"}}, {"message": "ok", "choices": []}, [], "error"]
    assert [is_error(each) for each in errors + answers] == [True] * 4 + [False] * 5


FIELDS = st.sampled_from(["error", "detail", "details", "message", "code", "metadata", "raw", "retry_after"])
DOCUMENTS = st.recursive(
    st.none() | st.integers() | st.text(max_size=10),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner),
    max_leaves=8,
)


@given(DOCUMENTS)
def test_any_json_gives_a_message(document):
    assert http_error(500, {}, json.dumps(document).encode()).message
