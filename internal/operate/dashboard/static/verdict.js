// Is anything wrong? A backlog that waits on its limit is Weir doing its job, and never counts.

import { h } from './dom.js';
import * as format from './format.js';
import { link } from './route.js';
import { tenantLink } from './widgets.js';

const lateInboxSeconds = 10;
const lateSourceMessages = 10_000;
const staleLagSeconds = 30;

export const lagIsKnown = pool => Date.parse(pool.now) - Date.parse(pool.lag.measured_at) < staleLagSeconds * 1000;

// faults are what keeps the pool from working.
export function faults(pool) {
  return [
    ...pool.problems.map(format.sentence),
    ...pool.workers.flatMap(w => (w.live
      ? w.problems.map(problem => `Worker ${w.name}: ${problem}`)
      : [`Worker ${w.name} has been silent for ${format.span(w.seen_seconds)}`])),
  ];
}

// warnings are what delays messages beyond their limits.
export function warnings(pool) {
  const { lag } = pool;
  const live = pool.workers.filter(w => w.live);
  return [
    pool.paused && 'The pool is paused: nothing is being sent',
    live.length > 0 && !lagIsKnown(pool) && 'Lag has not been measured lately',
    lag.source >= lateSourceMessages && `The source holds ${format.count(lag.source, 'unread message')}`,
    lag.inbox_oldest_seconds >= lateInboxSeconds && `An inbox is ${format.span(lag.inbox_oldest_seconds)} behind`,
    lag.ready_tenants > 0 && live.some(w => w.slots_used >= w.slots) && `A worker has no free slot, with ${format.count(lag.ready_tenants, 'tenant')} ready to send`,
  ].filter(Boolean);
}

// dying looks at this minute and the last. A few dead letters are part of normal work.
function dying(history) {
  const dead = history.total('dead', 2);
  return dead >= 10 && dead >= history.total('delivered', 2) / 20 &&
    h('a', { href: link('dead') }, `${format.count(dead, 'message')} became dead letters in the last two minutes`);
}

// verdict also judges the given tenants, and the pool's history.
export function verdict(pool, tenants, history) {
  const lost = history.total('lost');
  const failing = tenants.filter(t => t.waiting_on === 'sink');
  const bad = [...faults(pool), lost > 0 && `${format.count(lost, 'waiting message')} vanished from the broker in the charts' range`].filter(Boolean);
  const all = [
    ...bad, ...warnings(pool), dying(history),
    ...failing.slice(0, 3).map(t => ['The sink is failing for ', tenantLink(t.tenant), t.last_error && `: ${t.last_error}`]),
    failing.length > 3 && `The sink is failing for at least ${format.number(failing.length - 3)} more`,
  ].filter(Boolean);
  if (all.length === 0) return banner('good', '✓', 'Nothing is wrong', h('p', calm(pool)));
  const list = h('ul', all.map(finding => h('li', finding)));
  return bad.length > 0 ? banner('bad', '✕', 'Something is wrong', list) : banner('warn', '!', 'This needs a look', list);
}

function calm(pool) {
  if (pool.tenants === 0) return 'The pool is ready, and no message has come yet.';
  if (pool.backlog === 0) return 'The pool keeps up, and nobody has a backlog.';
  return `The pool keeps up. It is holding back ${format.count(pool.backlog, 'message')} of ${format.count(pool.waiting_tenants, 'tenant')} on purpose.`;
}

const banner = (tone, sign, title, body) => h('section.verdict', { class: tone },
  h('span.sign', { 'aria-hidden': 'true' }, sign), h('div', h('h2', { 'aria-live': 'polite' }, title), body));
