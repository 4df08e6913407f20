// How a tenant's state is shown, in tables and on its own page.

import { h } from './dom.js';
import * as format from './format.js';
import { badge, gauge, tenantLink } from './widgets.js';

export const reasons = {
  nothing: ['good', 'Nothing', 'Its messages are sent as they come.'],
  limit: ['info', 'Limit', 'Its messages go as fast as its limit allows.'],
  hours: ['info', 'Hours', 'It is outside the hours in which its messages may be sent.'],
  'shared-cap': ['info', 'Shared cap', 'It gets its share of the cap that all tenants share.'],
  pause: ['warn', 'Pause', 'Nothing is sent until it is resumed. Its messages are kept.'],
  url: ['warn', 'URL', 'No rule gives it a webhook URL. Its messages wait until one does.'],
  sink: ['bad', 'Sink', 'The sink is failing or has asked for a wait. Weir probes it with one message at a time.'],
  concurrency: ['warn', 'Concurrency', 'It has as many requests in flight as it may. Raise its concurrency, or speed up the endpoint.'],
  slots: ['warn', 'Slots', 'Its worker has no free slot. Add workers, or raise WEIR_SLOTS.'],
  'delay-log': ['warn', 'Delay log', 'Its next messages are being written to or read from the delay log.'],
  owner: ['bad', 'Owner', 'No live worker owns its shard.'],
};

export const waiting = t => t.backlog + t.held;

export const whyWaiting = t => reasons[t.waiting_on]?.[2];

export const waitingOn = t => badge(...(reasons[t.waiting_on] ?? ['plain', t.waiting_on]));

export const oldest = t => (waiting(t) > 0 ? format.span(t.oldest_seconds) : format.none);

export function eta(t) {
  if (waiting(t) === 0) return format.none;
  if (t.eta_seconds === null) return 'Unknown';
  return [t.eta_bound === 'at-least' && h('small', 'at least '), format.span(t.eta_seconds)];
}

// A window of hours or more may be spent at any pace, so a rate cannot be held against it.
const isQuota = ({ limit }) => /\/(month|\d*(h|days?|weeks?) (fixed|log|sliding))/.test(limit);

const rateAgainstLimit = t => h('span.rate',
  h('span', format.rate(t.rate)),
  t.allowed_rate > 0 && !t.limits.every(isQuota) && gauge(t.rate, t.allowed_rate, 'Share of its limit in use'));

const quietIfZero = n => h('span', { class: n === 0 && 'muted' }, format.number(n));

export const columns = [
  { title: 'Tenant', sort: 'name', class: 'tenant', cell: t => tenantLink(t.tenant) },
  { title: 'Rate', sort: 'rate', cell: rateAgainstLimit },
  { title: 'Limit', class: 'clipped', cell: t => h('code', { title: t.limit }, t.limit || format.none) },
  { title: 'Backlog', sort: 'backlog', class: 'figure', cell: t => quietIfZero(t.backlog) },
  { title: 'Oldest', sort: 'oldest', class: 'figure', cell: oldest },
  { title: 'ETA', sort: 'eta', class: 'figure', cell: eta },
  { title: 'Waiting on', cell: t => (t.waiting_on === 'nothing' ? h('span.muted', 'Nothing') : waitingOn(t)) },
  { title: 'Delivered', sort: 'delivered', class: 'figure', cell: t => format.number(t.delivered) },
  { title: 'Dead', sort: 'dead', class: 'figure', cell: t => quietIfZero(t.dead) },
];
