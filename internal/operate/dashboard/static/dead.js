// Dead letters: filter, inspect, replay and delete.

import { get, given, post } from './api.js';
import { attempt, dialog, toast } from './dialog.js';
import { h } from './dom.js';
import * as format from './format.js';
import { messageView } from './message.js';
import { badge, empty, facts, gauge, name, offsetOf, pager, pageSize, searchBox, table, tenantLink } from './widgets.js';

const ages = { 'Any time': '', 'Last 15 minutes': '900', 'Last hour': '3600', 'Last 24 hours': '86400', 'Last 7 days': '604800' };

export function deadPage(app) {
  // asked is the size of the replay under way, or of the last one.
  let asked = 0;
  let left = 0;
  // The list holds still, so that no row moves under the pointer. Only the operator has it read again.
  let list = null;
  const update = () => {
    list = null;
    app.refresh();
  };
  const act = async (verb, selection) => {
    const { count } = await post(`dead-letters/${verb}`, selection);
    if (verb === 'replay') asked = (left > 0 ? asked : 0) + count;
    if (verb === 'delete' || count === 0) toast(`${verb === 'delete' ? 'Deleted' : 'Replayed'} ${format.count(count, 'dead letter')}.`);
    update();
  };
  return {
    title: 'Dead letters',
    async load() {
      const { hash } = location;
      const [replaying, newest] = await Promise.all([get('dead-letters', { replaying: true, limit: 1 }), get('dead-letters', { ...filterOf(app), limit: 1 })]);
      left = replaying.total;
      asked = Math.max(asked, left);
      let page = list;
      if (page?.hash !== hash || page.total === 0 || page.dead_letters.some(d => d.replaying)) {
        page = list = { hash, ...await get('dead-letters', { ...filterOf(app), preview: true, offset: offsetOf(app.params), limit: pageSize }) };
      }
      return { ...page, now: newest.total, replay: { asked, left } };
    },
    view: ({ dead_letters: letters, total, now, replay }) => [
      h('div.title', h('h1', 'Dead letters'), h('span.muted', 'Messages that are not delivered unless you replay them'),
        app.isAdmin && bulkButtons(app, now, act)),
      replay.asked > 0 && progress(replay),
      h('section.card.panel',
        h('header.filters', searchBox(app, 'id', 'ID'), searchBox(app, 'tenant', 'Exact tenant'), searchBox(app, 'class', 'Class'), searchBox(app, 'reason', 'Reason contains'), agePicker(app),
          h('button', { onclick: update }, now === total ? 'Update' : `Update: ${format.number(now)} now`)),
        letters.length > 0 ? table(columns(app, act), letters, d => d.id) : nothing(app, total),
        pager(app, letters.length, total)),
    ],
  };
}

// filterOf takes times from the database's clock, which stamped the dead letters.
function filterOf({ params, pool }) {
  const since = params.age && Object.values(ages).includes(params.age) && new Date(Date.parse(pool.now) - params.age * 1000).toISOString();
  const id = params.id?.trim();
  return given({ ids: id && [/^\d{1,15}$/.test(id) ? Number(id) : 0], tenant: params.tenant, class: params.class, reason: params.reason?.trim(), since });
}

const isFiltered = app => Object.keys(filterOf(app)).length > 0;

const agePicker = app => h('select', { 'aria-label': 'Time', onchange: event => app.filter({ age: event.target.value, offset: 0 }) },
  Object.entries(ages).map(([label, value]) => h('option', { value, selected: value === app.params.age }, label)));

function nothing(app, total) {
  if (total > 0) return empty('The list ends before this page');
  if (isFiltered(app)) return empty('No dead letter matches', "A tenant's name must be whole, and in its own case.");
  return empty('No dead letters', 'A message lands here when the sink refuses it for good, or its attempts run out.');
}

const columns = (app, act) => [
  { title: 'ID', class: 'fit', cell: d => d.id },
  { title: 'Time', class: 'fit', cell: d => format.moment(d.at) },
  { title: 'Tenant', class: 'tenant', cell: d => [tenantLink(d.tenant), d.class && [' ', badge('plain', name(d.class))]] },
  { title: 'Body', class: 'reason', cell: d => h('code', format.data(d.preview).slice(0, 100)) },
  { title: 'Reason', class: 'reason', cell: d => [d.replaying && badge('info', 'Replaying'), ' ', d.reason] },
  { title: 'Attempts', class: 'figure', cell: d => format.number(d.attempts) },
  { title: 'Message', class: 'figure', cell: d => h('button.small', { 'aria-label': `Inspect dead letter ${d.id}`, onclick: attempt(() => inspect(app, d.id, act)) }, 'Inspect') },
];

const progress = ({ asked, left }) => h('section.card.replay', { role: 'status' },
  h('strong', left > 0 ? `Replaying: ${format.number(asked - left)} of ${format.number(asked)}` : `Replayed ${format.count(asked, 'dead letter')}`),
  gauge(asked - left, asked, 'Progress of the replay'),
  h('span.muted', "Each queues behind its tenant's waiting messages, and is sent within its limit."));

async function inspect(app, id, act) {
  const d = await get('dead-letter', { id });
  const message = messageView(d.message, () => box.redraw());
  const box = dialog(`Dead letter ${id}`, () => [
    facts([['Tenant', name(d.tenant)], ['Reason', d.reason], ['Attempts', format.number(d.attempts)], ['Dead since', format.moment(d.at)]]),
    message(),
  ], app.isAdmin && !d.replaying ? [
    { label: 'Delete for good', class: 'risky', run: () => act('delete', { ids: [id] }) },
    { label: 'Replay', class: 'primary', run: () => act('replay', { ids: [id] }) },
  ] : []);
}

function bulkButtons(app, total, act) {
  const button = (verb, look, confirmLook, consequence) => h('button', {
    class: look, 'aria-disabled': String(total === 0),
    onclick: total > 0 && attempt(async () => {
      // Those that die while the question is open have not been counted, and are left alone.
      const selection = { ...filterOf(app), until: app.pool.now };
      const [all, replaying] = await Promise.all([false, true].map(only => get('dead-letters', { ...selection, replaying: only, limit: 1 })));
      const what = format.count(Math.max(all.total - replaying.total, 0), 'dead letter');
      dialog(`${format.sentence(verb)} ${what}?`, [
        h('p', consequence),
        replaying.total > 0 && h('p', `That leaves out ${format.number(replaying.total)} being replayed.`),
        facts([['ID', selection.ids], ['Tenant', selection.tenant ? name(selection.tenant) : 'Any'], ['Class', selection.class], ['Reason has', selection.reason], ['Since', selection.since && format.moment(selection.since)]]),
      ], [{ label: `${format.sentence(verb)} ${what}`, class: confirmLook, run: () => act(verb, selection) }]);
    }),
  }, `${format.sentence(verb)} ${isFiltered(app) ? 'matching' : 'all'}…`);
  return [
    button('delete', 'risky', 'danger', 'They cannot be brought back.'),
    button('replay', 'primary', 'primary', 'They are sent again within their limits, each with a new Idempotency-Key unless its producer set one.'),
  ];
}
