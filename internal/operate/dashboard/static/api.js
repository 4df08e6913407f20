// The admin API's client. The token is kept for this tab only, and travels only in a header.

// One origin can serve several pools, each under its own path.
const tokenKey = `weir.token ${location.pathname}`;

export const token = {
  get: () => sessionStorage.getItem(tokenKey),
  set: value => sessionStorage.setItem(tokenKey, value),
  forget: () => sessionStorage.removeItem(tokenKey),
};

// given leaves out the fields that are empty.
export const given = fields => Object.fromEntries(Object.entries(fields).filter(([, value]) => value));

export const get = (path, query = {}) => call(`${path}?${new URLSearchParams(given(query))}`, { method: 'GET' });

export const post = (path, body, timeout) => call(path, { method: 'POST', body: JSON.stringify(body) }, timeout);

// call throws an Error whose status is the answer's, or 0 if there was none.
// The usual time-out is above the 10 s that the API waits for a tenant's owner.
async function call(path, request, timeout = 15000) {
  const headers = { 'Content-Type': 'application/json', 'Weir-Actor': 'dashboard' };
  if (token.get()) headers.Authorization = `Bearer ${token.get()}`;
  let response, text;
  try {
    response = await fetch(`api/v1/${path}`, { ...request, headers, signal: AbortSignal.timeout(timeout) });
    text = await response.text();
  } catch {
    const doubt = request.method === 'POST' ? ' The change may still have been made.' : '';
    throw Object.assign(new Error(`The worker does not answer.${doubt}`), { status: 0 });
  }
  if (response.ok) return JSON.parse(text);
  throw Object.assign(new Error(explain(response, text)), { status: response.status });
}

function explain(response, text) {
  if (response.status === 429) {
    return `Too many wrong tokens came from this address. It is shut out for ${response.headers.get('Retry-After')} s.`;
  }
  if (!response.headers.get('Content-Type')?.includes('problem+json')) return `The answer was ${response.status} ${response.statusText}.`;
  const { detail, errors } = JSON.parse(text);
  return errors?.map(e => e.message).join('\n') || detail;
}
