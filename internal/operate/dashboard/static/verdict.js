// The server's verdict on the pool, and where to look for each of its findings.

import { h } from './dom.js';
import * as format from './format.js';
import { link } from './route.js';
import { tenantLink } from './widgets.js';

const staleLagSeconds = 30;

export const lagIsKnown = pool => Date.parse(pool.now) - Date.parse(pool.lag.measured_at) < staleLagSeconds * 1000;

export const tones = { fine: 'good', attention: 'warn', trouble: 'bad' };
const signs = { fine: '✓', attention: '!', trouble: '✕' };

const listLink = (page, params) => [' (', h('a', { href: link(page, params) }, 'list them'), ')'];

function finding({ cause, text, tenants }) {
  return h('li', format.sentence(text),
    tenants && [tenants.map((t, i) => [i > 0 ? ', ' : ': ', tenantLink(t)]), listLink('tenants', { waiting_on: cause })],
    cause === 'dead-letters' && listLink('dead'));
}

export function verdict(pool) {
  const { level, title, findings } = pool.verdict;
  return h('section.verdict', { class: tones[level] }, h('span.sign', { 'aria-hidden': 'true' }, signs[level]),
    h('div', h('h2', { 'aria-live': 'polite' }, title), findings.length > 0 ? h('ul', findings.map(finding)) : h('p', calm(pool))));
}

function calm(pool) {
  if (pool.tenants === 0) return 'The pool is ready, and no message has come yet.';
  if (pool.backlog === 0) return 'The pool keeps up, and nobody has a backlog.';
  return `The pool keeps up. It is holding back ${format.count(pool.backlog, 'message')} of ${format.count(pool.waiting_tenants, 'tenant')} on purpose.`;
}
