// The workers, and who owns which shard.

import { h } from './dom.js';
import * as format from './format.js';
import { badge, empty, gauge, name, panel, table } from './widgets.js';

function state(w) {
  if (!w.live) return badge('bad', `Silent for ${format.span(w.seen_seconds)}`);
  if (w.problems.length > 0) return [badge('bad', 'Not ready'), h('details.problem', h('summary', format.count(w.problems.length, 'problem')), w.problems.map(problem => h('p', problem)))];
  return w.leaving ? badge('warn', 'Leaving') : badge('good', 'Ready');
}

function shard(s) {
  const [tone, says] =
    s.owner === 0 ? ['bad', 'no live owner']
      : s.stalled ? ['bad', 'cannot read on']
        : s.backlog > 0 ? ['info', `backlog ${format.number(s.backlog)}`] : ['plain', 'no backlog'];
  const title = `Shard ${s.shard}: ${says}, ${format.count(s.inbox_records, 'unread inbox record')}`;
  return h('span.shard', { key: s.shard, class: tone, title, role: 'img', 'aria-label': title }, s.shard);
}

const shards = list => h('div.shards', list.map(shard));

const use = (used, all, write, label) => h('span.use', `${write(used)} of ${write(all)}`, gauge(used, all, label));

export function workersPanel(pool) {
  const columns = [
    { title: 'Worker', class: 'fit', cell: w => [name(w.name), ' ', w.lead && badge('plain', 'Lead', 'It also replays dead letters and measures lag.')] },
    { title: 'State', cell: state },
    { title: 'Shards', cell: w => shards(pool.shards.filter(s => s.owner === w.id)) },
    { title: 'Slots', cell: w => use(w.slots_used, w.slots, format.number, 'Slots in use') },
    { title: 'Buffer', cell: w => use(w.buffer_used, w.buffer, format.bytes, 'Buffer in use') },
    { title: 'Version', class: 'clipped muted', cell: w => w.version },
    { title: 'Reads format', class: 'muted', cell: w => w.format },
  ];
  const unowned = pool.shards.filter(s => s.owner === 0);
  return panel('Workers', h('span.muted', `The pool uses format ${pool.format}. Blue shards have a backlog`),
    pool.workers.length > 0 ? table(columns, pool.workers, w => w.id) : empty('No worker has joined', 'Its /readyz says what a starting worker waits for.'),
    unowned.length > 0 && h('footer', h('span', 'Without an owner'), shards(unowned)));
}
