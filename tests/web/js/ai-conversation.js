// Usage: node ai-conversation.js PACKAGE URL...
// Holds conversations through the chat class under `useChat`, and prints the messages that each ends with.
import { State } from "./state.js";

const [name, ...urls] = process.argv.slice(2);
const sdk = await import(name);
const tools = { locate: { description: "Finds the user.", parameters: { type: "object" } } };

function open(api) {
  const seen = { workers: [], data: [] };
  const transport = new sdk.DefaultChatTransport({
    api,
    body: { tools },
    prepareReconnectToStreamRequest: () => ({ api: `${api}/${seen.stream}` }),
    async fetch(url, init) {
      const response = await fetch(url, init);
      seen.stream = response.headers.get("x-stream") ?? seen.stream;
      seen.workers.push(response.headers.get("x-worker"));
      if (!seen.cutAt) return response;
      const body = await response.text();
      const pieces = [body.slice(0, body.indexOf(seen.cutAt))];
      seen.cutAt = undefined;
      const pull = (stream) =>
        pieces.length ? stream.enqueue(Buffer.from(pieces.pop())) : stream.error(new TypeError("network error"));
      return new Response(new ReadableStream({ pull }, { highWaterMark: 0 }));
    },
  });
  transport.resumeStreamIsReplay = true;
  const chat = new (class extends sdk.AbstractChat {})({
    state: new State(),
    transport,
    onData: (part) => seen.data.push(part.type),
  });
  const calls = (state) => chat.lastMessage.parts.filter((part) => part.state === state);
  async function decide(approved, reason) {
    for (const call of calls("approval-requested")) {
      await chat.addToolApprovalResponse({ id: call.approval.id, approved, reason });
    }
    if (!sdk.lastAssistantMessageIsCompleteWithApprovalResponses(chat)) throw new Error("It would not be sent.");
    await chat.sendMessage();
  }
  const locate = () =>
    chat.addToolOutput({ tool: "locate", toolCallId: calls("input-available")[0].toolCallId, output: { at: "Orla" } });
  return { chat, seen, decide, locate, say: (text, files) => chat.sendMessage({ text, files }) };
}

const conversations = {
  async tools({ chat, say, decide, locate }) {
    await say("weather");
    await say("locate refund");
    await locate();
    await decide(true);
    await say("See", [{ type: "file", mediaType: "image/png", url: "data:image/png;base64,cG5n" }]);
  },
  async client({ chat, say, locate }) {
    await say("locate");
    await locate();
    await chat.sendMessage();
  },
  async denial({ say, decide }) {
    await say("refund");
    await decide(false, "No.");
  },
  async superseded({ say }) {
    await say("refund");
    await say("Never mind");
  },
  async clerk({ say, decide }) {
    await say("clerk");
    await decide(true);
    await say("Thanks");
  },
  async steering({ say }) {
    await say("steer");
    await say("Thanks");
  },
  async again({ chat, say }) {
    await say("One");
    await say("Two");
    await chat.regenerate();
    await chat.sendMessage({ text: "Three", messageId: chat.messages[2].id });
  },
  async reconnection({ chat, seen, say, decide }) {
    await say("refund");
    if (!seen.stream) return;
    seen.cutAt = '"text-end"';
    await decide(true);
    if (chat.status !== "error") throw new Error("The connection was not cut.");
    await chat.resumeStream();
  },
};

const outcomes = {};
for (const url of urls) {
  outcomes[url] = {};
  for (const [title, hold] of Object.entries(conversations)) {
    const page = open(url);
    await hold(page);
    outcomes[url][title] = { error: page.chat.error?.message, messages: page.chat.messages, ...page.seen };
  }
}
console.log(JSON.stringify(outcomes));
