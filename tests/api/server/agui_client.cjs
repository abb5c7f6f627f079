// One HttpAgent of @ag-ui/client. Each line of input is a request, and each line of output what came of it.
const { HttpAgent } = require("@ag-ui/client");
const readline = require("node:readline");

const [url, token] = process.argv.slice(2);
const agent = new HttpAgent({ url, threadId: "t", headers: { Authorization: `Bearer ${token}` } });

(async () => {
  let count = 0;
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const { say, ...parameters } = JSON.parse(line);
    if (say) agent.addMessage({ id: `u${++count}`, role: "user", content: say });
    const events = [];
    const onEvent = ({ event }) => void events.push(event);
    const error = await agent.runAgent(parameters, { onEvent }).then(() => null, String);
    console.log(JSON.stringify({ events, error, messages: agent.messages }));
  }
})();
