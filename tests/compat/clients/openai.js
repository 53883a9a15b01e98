// The openai package: streamed chat completions. Only the last token names the instance, so an answer that
// was cut short counts as a failure even if the library saw no error.
const { OpenAI } = require('openai');
const { url, run } = require('./workers');

run(
  () => new OpenAI({ baseURL: `${url}/v1`, apiKey: 'unused' }),
  async (client, id) => {
    const request = { model: 'any', messages: [{ role: 'user', content: id }], stream: true };
    let answer = '';
    for await (const chunk of await client.chat.completions.create(request)) answer += chunk.choices[0].delta.content;
    return answer.trim();
  },
);
