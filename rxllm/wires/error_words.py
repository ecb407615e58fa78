"""How providers word their errors.

These patterns are matched against an error's codes and messages, joined by " ; ", in lower case and with
"_" as a space.
"""

# An allowance that a short wait does not restore.
EXHAUSTED = (
    r"insufficient (account )?(quota|balance|credits?|funds)|credit balance (is too low|exhausted)"
    r"|billing (hard limit|not active|error)|enable billing|exceeded current quota error|arrearage"
    r"|out of (credits|budget)|budget (has been )?exceeded|spend(ing)? (limit|cap)|payment required"
    r"|usage limit (reached|exceeded)|usagelimiterror|reached your .{0,20}usage limits|available balance"
    r"|(daily|weekly|monthly) (\w+ )?(quota|limit)|free-models-per-day|used all available credits"
    r"|余额不足|欠费|无可用资源包|额度已用[尽完]"  # no balance, in arrears, no package left, quota used up
    r"|quota id \S*perday|metric: [^,;]*, limit: 0\b"  # Gemini: a daily quota, or a quota of zero
    r"|(^|; )(1113|130[489]|131[013-9]|132[01]) ;"  # Z.ai's codes for a balance or a plan
)
# OpenAI, when one request is more than the whole allowance for a minute.
NEVER_FITS = r"request too large"
RATE = (
    r"rate ?-?limit|too many requests|throttl|resource exhausted|quota ?exceeded"
    r"|(tokens|requests) per (min|hour|day)|exceeded your current quota|too many tokens, please wait"
)
OVERFLOW = (
    r"context (length|window|size|limit) (has been )?exceeded|exceed context size|context too (large|long)"
    r"|maximum (context|prompt) length|maximum context limit|maximum (allowed )?input length"
    r"|exceed(s|ed)? (the |this )?(model's |model |available |maximum |max )*"
    r"(context|input length|prompt length)"
    r"|(prompt|input) (is )?too long|input token count.{0,40}exceeds|number of tokens allowed"
    r"|too many (input )?tokens(?!: max tokens must)"  # which is Cohere on the output limit
    r"|(longer|greater|larger) than the (model's |maximum |max )*(context|model) (length|window)"
    r"|reduce the length of the (messages|prompt)|exceeded (model )?token limit"
    r"|context window exceeds|too large for model|prompt token count.{0,40}exceeds"
    r"|range of input length|input length.{0,40}exceeds|prompt exceeds max|prompt: length"
    r"|inputs` (tokens \+ `max new tokens|must have less than)|input tokens exceed"
    r"|context the overflows|model max prompt tokens exceeded|tokens limit reached"
    r"|configured context size is|token limit exceeded|context length is only|context overflow"
    r"|more than max tokens allowed|current length is \d+ while limit is|input text length should not exceed"
    r"|(^|; )1261 ;|prompt ?超长"  # Z.ai's code and words
    # Too many bytes, in the whole request or in the text of one message. A shorter history mends that too.
    r"|(^|; )request too large ;|request exceeds the maximum size|request payload size exceeds"
    r"|'(input|prompt|(messages|input)\[\d+]\S*\.(content|text|output))': string too long"
)
AUTH = (
    r"authentication ?(error|fail)|permission (error|denied)|unauthenticated|unauthori[sz]ed|accessdenied"
    r"|(invalid|incorrect|missing) (x-)?api[ -]?key|api key (is )?(invalid|not valid|expired|not found)"
    r"|unrecognizedclient|expiredtoken"
)
NOT_FOUND = (
    r"not found error|(^|; )not found ;|(invalid|unknown) model|resourcenotfound|model identifier is invalid"
    r"|model.{0,80}(not found|not exist)|not a valid model|model decommissioned"
)
OVERLOADED = (
    r"overloaded|service ?unavailable|\bunavailable\b|(at|over) capacity|modelnotready|server (is )?busy"
)
INVALID = (
    r"invalid[ -](request|argument|prompt|image|base64)|bad ?request|validation ?(exception|error)"
    r"|failed precondition|content (filter|policy)|(request|image|file) too (large|small)"
)
TIMEOUT = r"timeout|timed out|deadline exceeded"
# Groq answers 400 when the model wrote something bad. The request was sound, so another try may do better.
BAD_GENERATION = r"(^|; )(tool use|json validate|output parse) failed ;"
