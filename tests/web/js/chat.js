// Usage: node chat.js PACKAGE BASE_URL CASE...
// Drives the chat class under `useChat` against each case, and prints what a page would be left with.
import { State } from "./state.js";

const [name, base, ...cases] = process.argv.slice(2);
const { AbstractChat, DefaultChatTransport } = await import(name);

const outcomes = {};
for (const each of cases) {
  const [action, id] = each.split(":");
  let finishReason;
  const chat = new (class extends AbstractChat {})({
    id,
    state: new State(),
    transport: new DefaultChatTransport({ api: action === "send" ? `${base}/${id}` : base }),
    onFinish: (finish) => (finishReason = finish.finishReason),
  });
  await (action === "send" ? chat.sendMessage({ text: "Hello." }) : chat.resumeStream());
  const parts = chat.messages.find((message) => message.role === "assistant")?.parts ?? [];
  outcomes[id] = { status: chat.status, error: chat.error?.message, finishReason, parts };
}
console.log(JSON.stringify(outcomes));
