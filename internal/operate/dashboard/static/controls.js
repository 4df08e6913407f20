// What can be done to one tenant.

import { get, post } from './api.js';
import { attempt, dialog, toast } from './dialog.js';
import { h } from './dom.js';
import * as format from './format.js';
import { messageView } from './message.js';
import { empty, name } from './widgets.js';

export function tenantControls(app, tenant, paused) {
  return [
    h('button', { onclick: attempt(() => peek(tenant)) }, 'Peek'),
    app.isAdmin && h('button', { class: paused && 'primary', onclick: attempt(() => setPause(app, tenant, !paused)) }, paused ? 'Resume' : 'Pause'),
    app.isAdmin && h('button.risky', { onclick: attempt(() => purge(app, tenant)) }, 'Purge…'),
  ];
}

// A paused tenant is not offered a retry, which would also end its pause.
export function failureControls(app, { tenant, paused, blocker }) {
  const retry = async () => {
    await post('tenant/resume', { tenant });
    toast('Its endpoint is being tried again.');
  };
  const skip = async () => {
    const { count } = await post('tenant/skip', { tenant });
    toast(count > 0 ? 'The message is now a dead letter.' : 'No refused message is waiting.');
    app.refresh();
  };
  return [
    !paused && h('button', { onclick: attempt(retry) }, 'Try now'), ' ',
    blocker && h('button.risky', { onclick: attempt(skip) }, 'Skip that message'),
  ];
}

async function peek(tenant) {
  const messages = await get('tenant/peek', { tenant });
  dialog('First waiting messages', messages.length === 0
    ? empty('No messages are waiting')
    : messages.map((m, i) => h('details', { open: i === 0 },
      h('summary', h('span.muted', format.clock(m.received_at)), ' ', h('code', format.data(m.body).slice(0, 200))),
      messageView(m))));
}

async function setPause(app, tenant, pause) {
  const result = await post(pause ? 'tenant/pause' : 'tenant/resume', { tenant });
  if (pause) toast('Paused. Its messages wait until you resume.');
  else if (result.patterns_paused.length > 0) toast(`Resumed, but the pattern ${result.patterns_paused[0]} is still paused.`);
  else toast(result.pool_paused ? 'Resumed, but the whole pool is still paused.' : 'Resumed.');
  app.refresh();
}

async function purge(app, tenant) {
  const { count } = await post('tenant/purge', { tenant, dry_run: true });
  if (count === 0) {
    toast('No messages are waiting, so there is nothing to purge.');
    return;
  }
  const run = async () => {
    const dropped = await post('tenant/purge', { tenant });
    toast(`Dropped ${format.count(dropped.count, 'message')}.`);
    app.refresh();
  };
  dialog('Purge this tenant?', [
    h('p', 'A dry run found ', h('b', format.count(count, 'waiting message')), ' of ', name(tenant), '.'),
    h('p', 'Purging drops them for good, with any that have come since. They do not become dead letters.'),
  ], [{ label: 'Drop them', class: 'danger', run }]);
}
