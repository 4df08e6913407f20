// What can be done to one tenant.

import { get, post } from './api.js';
import { attempt, dialog, toast } from './dialog.js';
import { h } from './dom.js';
import * as format from './format.js';
import { messageView } from './message.js';
import { link } from './route.js';
import { empty, name } from './widgets.js';

// A lane is a tenant's name, and a class if it is only one of its classes.
export function laneControls(app, lane, { paused_by: pauses = [] }) {
  const paused = pauses.some(p => p.kind === 'pause' && p.name && p.class === lane.class);
  const button = (look, label, action) => h('button', { class: [look, lane.class && 'small'].filter(Boolean).join(' '), onclick: attempt(action) }, label);
  return [
    button('', 'Peek', () => peek(lane)),
    app.isAdmin && button(paused && 'primary', paused ? 'Resume' : 'Pause', () => setPause(app, lane, !paused)),
    app.isAdmin && button('risky', 'Purge…', () => purge(app, lane)),
    app.isAdmin && !lane.class && button('risky', 'Forget…', () => forget(lane)),
  ];
}

// A paused lane is not offered a retry, which would also end its pause.
export function failureControls(app, lane, { paused, blocker }) {
  const retry = async () => {
    await post('tenant/resume', lane);
    toast('Its endpoint is being tried again.');
  };
  const skip = async () => {
    const { count } = await post('tenant/skip', lane);
    toast(count > 0 ? `Skipped ${format.count(count, 'message')}, now among the dead letters.` : 'No refused message is waiting.');
    app.refresh();
  };
  return [
    !paused && h('button', { onclick: attempt(retry) }, 'Try now'), ' ',
    blocker && h('button.risky', { onclick: attempt(skip) }, 'Skip that message'),
  ];
}

async function peek(lane) {
  const messages = await get('tenant/peek', lane);
  const views = messages.map(m => messageView(m, () => box.redraw()));
  const box = dialog('First waiting messages', () => (messages.length === 0
    ? empty('No messages are waiting')
    : messages.map((m, i) => h('details', { open: i === 0 },
      h('summary', h('span.muted', format.clock(m.received_at)), ' ', h('code', format.data(m.body).slice(0, 200))),
      views[i]()))));
}

async function setPause(app, lane, pause) {
  const result = await post(pause ? 'tenant/pause' : 'tenant/resume', lane);
  if (pause) toast('Paused. Its messages wait until you resume.');
  else if (result.patterns_paused.length > 0) toast(`Resumed, but the pattern ${result.patterns_paused[0]} is still paused.`);
  else toast(result.pool_paused ? 'Resumed, but the whole pool is still paused.' : 'Resumed.');
  app.refresh();
}

async function purge(app, lane) {
  const { count } = await post('tenant/purge', { ...lane, dry_run: true });
  if (count === 0) {
    toast('No messages are waiting, so there is nothing to purge.');
    return;
  }
  const run = async () => {
    const dropped = await post('tenant/purge', lane);
    toast(`Dropped ${format.count(dropped.count, 'message')}.${dropped.count < count ? ' The others were sent meanwhile.' : ''}`);
    app.refresh();
  };
  dialog(lane.class ? 'Purge this class?' : 'Purge this tenant?', [
    h('p', 'A dry run found ', h('b', format.count(count, 'waiting message')), ' of ', name(lane.tenant), lane.class && [' in class ', name(lane.class)], '.'),
    h('p', 'Purging drops those that wait for good, with any that have come since. They do not become dead letters. Requests in flight are left to finish.'),
  ], [{ label: 'Drop those that wait', class: 'danger', run }]);
}

// Forgetting waits for the tenant's requests in flight.
const forgetTimeout = 90_000;

async function forget(lane) {
  const had = await post('tenant/forget', { ...lane, dry_run: true });
  const run = async () => {
    await post('tenant/forget', lane, forgetTimeout);
    toast('The tenant is forgotten.');
    location.hash = link('tenants');
  };
  dialog('Forget this tenant?', [
    h('p', 'This deletes all that the pool has of ', name(lane.tenant), `: ${format.count(had.rules, 'rule')}, ${format.count(had.messages, 'waiting message')}, `,
      `${format.count(had.dead_letters, 'dead letter')}, its history and its counters.`),
    h('p', 'It cannot be undone.'),
  ], [{ label: 'Forget it', class: 'danger', run }]);
}
