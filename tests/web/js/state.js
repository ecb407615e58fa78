// The least that the AI SDK's chat class needs from a UI framework.
export class State {
  status = "ready";
  messages = [];
  pushMessage = (message) => this.messages.push(structuredClone(message));
  popMessage = () => this.messages.pop();
  replaceMessage = (index, message) => (this.messages[index] = structuredClone(message));
  snapshot = (thing) => structuredClone(thing);
}
