// Requests to the server. Each failure becomes an Error whose message is a sentence.

async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The viewer does not answer. Start it again; this page keeps your outline.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const message = error ?? `The viewer refused the request (${response.status}).`;
  throw Object.assign(new Error(message), { refused: true });
}

export const get = async (path) => (await request(path)).json();
export const getBytes = async (path) => (await request(path)).arrayBuffer();
export const put = (path, body) => request(path, { method: "PUT", body });
export const remove = (path) => request(path, { method: "DELETE" });

export async function post(path, content = {}) {
  const headers = { "Content-Type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(content) })).json();
}
