// What is left of limits and caps.

import { post } from './api.js';
import { dialog, toast } from './dialog.js';
import { h } from './dom.js';
import * as format from './format.js';
import { name, panel, table } from './widgets.js';

function wholeAgain({ resets_at: at }, now) {
  if (!at) return format.none;
  const seconds = (Date.parse(at) - Date.parse(now)) / 1000;
  if (seconds >= 3600) return format.dayAndMinute(at);
  return seconds < 0.05 ? 'Now' : `In ${format.span(seconds)}`;
}

const quotaTable = (whose, rows, now) => table([
  { title: 'For', class: 'tenant', cell: q => (q.class ? ['Class ', name(q.class)] : whose) },
  { title: 'Limit', cell: q => h('code', q.limit) },
  { title: 'Left', class: 'figure', cell: q => format.number(q.remaining) },
  { title: 'Whole again', class: 'figure', cell: q => wholeAgain(q, now) },
], rows, q => JSON.stringify([q.class, q.limit]));

const quotasOf = lane => lane.limits.map(q => ({ ...q, class: lane.class }));

export function quotasPanel(app, t) {
  const rows = [t, ...t.classes ?? []].flatMap(quotasOf);
  const run = async () => {
    const { count } = await post('tenant/reset', { tenant: t.tenant });
    toast(count > 0 ? `Reset ${format.count(count, 'limit')}.` : 'Its limits had counted nothing.');
    await app.refresh();
  };
  const ask = () => dialog('Reset its limits?',
    h('p', 'The limits of ', name(t.tenant), ' and of its classes give back all that they have counted. Waiting messages may then go at once.'),
    [{ label: 'Reset them', class: 'danger', run }]);
  return rows.length > 0 && panel('What is left', app.isAdmin && h('button.small', { onclick: ask }, 'Reset…'), quotaTable('The tenant', rows, app.pool.now));
}

export function capsPanel({ caps, now }) {
  const calls = cap => (cap.concurrency > 0 ? [{ class: cap.class, limit: `${cap.concurrency} in flight`, remaining: Math.max(cap.concurrency - cap.in_flight, 0) }] : []);
  const rows = caps.flatMap(cap => [...quotasOf(cap), ...calls(cap)]);
  return rows.length > 0 && panel('What is left of the shared caps', null, quotaTable('The pool', rows, now));
}
