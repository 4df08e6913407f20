// A page and its filters live in the address after the #, so that any view can be shared.

import { given } from './api.js';

export function link(page, params = {}) {
  const query = String(new URLSearchParams(given(params)));
  return `#/${page}${query && '?'}${query}`;
}

export function current() {
  const [, page, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { page, params: Object.fromEntries(new URLSearchParams(query)) };
}

// amend changes the filters of the open page, without a step in the browser's history.
export function amend(changes) {
  const { page, params } = current();
  history.replaceState(null, '', link(page, { ...params, ...changes }));
}
