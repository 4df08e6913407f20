// Rules and their edits in words, and taking an edit back.

import { post } from './api.js';
import { attempt, dialog, toast } from './dialog.js';
import { h } from './dom.js';
import { differences } from './fields.js';
import * as format from './format.js';
import { name, panel } from './widgets.js';

const unnamed = { environment: "The workers' environment", default: 'The default', cap: 'The shared cap', pause: 'The pool' };
const named = { plan: 'Plan', pattern: 'Pattern', tenant: 'Tenant', pause: 'Tenant', 'pause-pattern': 'Pattern' };

export const titleOf = rule => [
  rule.name ? [named[rule.kind], ' ', name(rule.name)] : unnamed[rule.kind],
  rule.class && [', class ', name(rule.class)],
];

export const isPause = rule => rule.kind.startsWith('pause');

export const settings = rule => h('span.settings', differences(null, rule).map(({ label, to }) => h('span', h('span.muted', label), ' ', h('code', to))));

export const differenceList = (before, after) => h('span.settings', differences(before, after).map(({ label, from, to }) =>
  h('span', h('span.muted', label), ' ', from && [h('del', from), ' → '], to ? h('code', to) : 'unset')));

function whatChanged(change) {
  const { before, after, temporary } = change;
  const until = temporary && after && ` until ${format.dayAndMinute(change.expires_at)}`;
  if (isPause(change)) return after ? ['Paused', until] : 'Pause ended';
  if (!after) return [temporary ? 'Temporary rule ended' : 'Rule deleted', differenceList(before)];
  return [differences(before, after).length > 0 ? differenceList(before, after) : temporary ? 'Renewed' : 'Secrets replaced', until];
}

const shownChanges = 20;

async function undo(app, id) {
  const { changes } = await post('rules/undo', { id, dry_run: true });
  const run = async () => {
    await post('rules/undo', { id });
    toast('The edit is undone.');
    app.refresh();
  };
  dialog('Undo this edit?', [
    h('p', `That makes ${format.count(changes.length, 'change')}:`),
    h('ul.changes', changes.slice(0, shownChanges).map(c => h('li', h('div', h('b', titleOf(c)), h('div', whatChanged(c)))))),
    changes.length > shownChanges && h('p.muted', `And ${format.number(changes.length - shownChanges)} more.`),
  ], [{ label: 'Undo it', class: 'primary', run }]);
}

export const changesPanel = (app, edits) => edits.length > 0 && panel('Latest changes', null, h('ul.body.changes', edits.map(e =>
  h('li', { key: JSON.stringify([e.id, e.at, e.kind, e.name, e.class, e.temporary]) },
    h('div', h('b', titleOf(e)), h('div', whatChanged(e)), h('span.muted', `${format.dayAndMinute(e.at)} · ${e.by}`)),
    app.isAdmin && e.id && e.kind !== 'environment' && h('button.small', { onclick: attempt(() => undo(app, e.id)) }, 'Undo…')))));
