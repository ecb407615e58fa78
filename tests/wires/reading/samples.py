"""A request for each reader, which between them use every feature."""

LINK = "https://example.com/a"
MARK = {"type": "ephemeral"}
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}
CALL = {"id": "call_1", "type": "function", "function": {"name": "tide", "arguments": '{"n":1}'}}
SIGNED = {"extra_content": {"google": {"thought_signature": "SEAL"}}}
DETAILS = [{"type": "reasoning.text", "text": "Hm.", "signature": "SEAL", "index": 0}]
CITED = {"url": LINK, "title": "Tides", "start_index": 0, "end_index": 4}
AUDIO = {"id": "audio_1", "data": "UklGRg==", "expires_at": 1, "transcript": "Noon."}

CHAT = {
    "messages": [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief.", "cache_control": MARK}]},
        {
            "role": "user",
            "name": "pilot",
            "content": [
                {"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H", "detail": "low"}},
                {"type": "video_url", "video_url": {"url": LINK}},
                {"type": "file", "file": {"file_data": "JVBERg==", "filename": "a.pdf"}},
                {"type": "input_audio", "input_audio": {"data": "SUQz", "format": "mp3"}},
                {"type": "document_url", "document_url": LINK, "document_name": "a"},
            ],
        },
        {"role": "assistant", "reasoning_details": DETAILS, "tool_calls": [CALL | SIGNED]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Noon.", "cache_control": MARK},
        {"role": "assistant", "function_call": CALL["function"], "executed_tools": [{"type": "search"}]},
        {"role": "function", "name": "tide", "content": "Noon."},
        {
            "role": "assistant",
            "audio": AUDIO,
            "annotations": [{"type": "url_citation", "url_citation": CITED}],
        },
        {
            "role": "assistant",
            "content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}],
            "thinking_blocks": [{"type": "thinking", "thinking": "So.", "signature": "SEAL"}],
            "refusal": "No.",
        },
    ],
    "tools": [
        {
            "type": "function",
            "function": {"name": "tide", "description": "Tides.", "parameters": SCHEMA, "strict": True},
            "cache_control": MARK,
        }
    ],
}

OUTPUT = [
    {
        "type": "reasoning",
        "id": "rs_1",
        "summary": [{"type": "summary_text", "text": "Hm."}],
        "content": [{"type": "reasoning_text", "text": "In full."}],
        "encrypted_content": "SEAL",
    },
    {
        "type": "web_search_call",
        "id": "ws_1",
        "status": "completed",
        "action": {"type": "search", "query": "q"},
    },
    {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "status": "completed",
        "phase": "commentary",
        "content": [
            {"type": "output_text", "text": "Noon.", "annotations": [{"type": "url_citation", **CITED}]}
        ],
    },
    {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": "UE5H"},
    {
        "type": "function_call",
        "id": "fc_1",
        "call_id": "call_1",
        "name": "tide",
        "arguments": "{}",
        "async": True,
    },
    {"type": "function_call", "id": "fc_2", "call_id": "call_2", "name": "tide", "arguments": "{}"},
]
RESULTS = [{"type": "function_call_output", "call_id": id, "output": "Noon."} for id in ("call_1", "call_2")]
RESPONSES = {
    "instructions": "Be brief.",
    "input": [
        {
            "role": "user",
            "content": [{"type": "input_image", "image_url": LINK}, {"type": "input_file", "file_url": LINK}],
        },
        *OUTPUT,
        *RESULTS,
        {"type": "code_interpreter_call", "id": "ci_1", "outputs": [{"type": "image", "url": LINK}]},
        {"type": "shell_call", "call_id": "sh_1", "environment": {"type": "local"}},
        {"type": "shell_call_output", "call_id": "sh_1", "output": []},
    ],
    "tools": [
        {"type": "function", "name": "tide", "description": "Tides.", "parameters": SCHEMA, "strict": True}
        | {"cache_control": MARK}
    ],
}

LOCATION = {"document_index": 0, "document_title": None, "start_char_index": 0, "end_char_index": 4}
BLOCKS = [
    {"type": "thinking", "thinking": "Hm.", "signature": "SEAL"},
    {"type": "redacted_thinking", "data": "HIDDEN"},
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": None}},
    {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
    {
        "type": "text",
        "text": "Noon.",
        "citations": [{"type": "char_location", "cited_text": "Noon", **LOCATION}],
    },
    {"type": "tool_use", "id": "toolu_1", "name": "tide", "input": {"n": 1}, "caller": {"type": "direct"}},
]
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UE5H"}}
ANTHROPIC = {
    "system": [{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Be kind."}],
    "messages": [
        {
            "role": "user",
            "content": [
                {
                    "type": "document",
                    "source": {"type": "text", "media_type": "text/plain", "data": "Noon"},
                    "title": "Tides",
                    "context": "A table.",
                    "citations": {"enabled": True},
                }
            ],
        },
        {"role": "assistant", "content": BLOCKS},
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "toolu_1",
                    "content": [{"type": "text", "text": "Fog."}, IMAGE],
                },
                {"type": "text", "text": "Go on."},
            ],
        },
    ],
    "tools": [
        {
            "name": "tide",
            "description": "Tides.",
            "input_schema": SCHEMA,
            "strict": True,
            "cache_control": MARK,
        }
    ],
}
