// Usage: node ag-ui.js ANSWERS_URL NAMES URL...
// Runs each named answer, and holds conversations at each URL, through the AG-UI client.
import { HttpAgent, buildResumeArray } from "@ag-ui/client";

const [answers, names, ...urls] = process.argv.slice(2);
const tools = [{ name: "locate", description: "Finds the user.", parameters: { type: "object" } }];
const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));

function open(url) {
  const seen = { events: [] };
  async function noting(url, init) {
    const response = await (seen.replays ? fetch(`${url}/${seen.stream}`) : fetch(url, init));
    seen.stream = response.headers.get("x-stream") ?? seen.stream;
    return response;
  }
  const agent = new HttpAgent({ url, fetch: noting });
  const run = (more) => agent.runAgent({ tools, ...more }, { onEvent: ({ event }) => void seen.events.push(event) });
  const add = (message) => agent.addMessage({ id: crypto.randomUUID(), ...message });
  const say = (content) => (add({ role: "user", content }), run());
  function decide(response) {
    const responses = Object.fromEntries(agent.pendingInterrupts.map(({ id }) => [id, response]));
    return run({ resume: buildResumeArray(agent.pendingInterrupts, responses) });
  }
  function locate() {
    const call = agent.messages.flatMap((each) => each.toolCalls ?? []).find((each) => each.function.name === "locate");
    add({ role: "tool", toolCallId: call.id, content: '{"at":"Orla"}' });
  }
  return { agent, seen, run, say, decide, locate };
}

const approved = { status: "resolved", payload: { approved: true } };
const conversations = {
  async tools({ say, decide, locate }) {
    await say("weather");
    await say("locate refund");
    locate();
    await decide(approved);
    const image = { type: "image", source: { type: "data", value: "cG5n", mimeType: "image/png" } };
    await say([image, { type: "text", text: "See" }]);
  },
  async client({ say, run, locate }) {
    await say("locate");
    locate();
    await run();
  },
  async denial({ say, decide }) {
    await say("refund");
    await decide({ status: "resolved", payload: { approved: false, reason: "No." } });
  },
  async clerk({ say, decide }) {
    await say("clerk");
    await decide(approved);
    await say("Thanks");
  },
  async steering({ say }) {
    await say("steer");
    await say("Thanks");
  },
  async again({ agent, say, run }) {
    await say("One");
    await say("Two");
    agent.setMessages(agent.messages.slice(0, -1));
    await run();
  },
  async reconnection({ agent, seen, say, run }) {
    await say("weather");
    if (!seen.stream) return;
    seen.before = agent.messages;
    agent.setMessages(agent.messages.slice(0, 1));
    seen.replays = true;
    await run();
  },
};

async function outcome(url, hold) {
  const page = open(url);
  await hold(page);
  return { messages: page.agent.messages, ...page.seen };
}

const outcomes = { answers: {}, warnings };
for (const name of names.split(",")) outcomes.answers[name] = await outcome(`${answers}/${name}`, ({ say }) => say("Hi"));
for (const url of urls) {
  outcomes[url] = {};
  for (const [title, hold] of Object.entries(conversations)) outcomes[url][title] = await outcome(url, hold);
}
console.log(JSON.stringify(outcomes));
