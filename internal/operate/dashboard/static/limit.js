// A tenant's policy: what applies, the form that changes it, and earlier changes.

import { post } from './api.js';
import { h } from './dom.js';
import * as format from './format.js';
import { facts, panel } from './widgets.js';

const durations = { 'From now on': 0, 'For 15 minutes': 900, 'For 1 hour': 3600, 'For 8 hours': 28800, 'For 1 day': 86400 };

const units = { d: 86400, h: 3600, m: 60, min: 60, s: 1 };
const duration = {
  expected: 'a whole number of s, m, h or d, such as 15m',
  read(text) {
    const [, count, unit] = text.match(/^(\d+)\s*([a-z]+)$/) ?? [];
    return text === '0' ? 0 : count * units[unit];
  },
  write(seconds) {
    const unit = Object.keys(units).find(u => seconds % units[u] === 0);
    return seconds ? `${seconds / units[unit]}${unit}` : '';
  },
};
const attempts = {
  expected: 'a whole number, or unlimited',
  read: text => (text === 'unlimited' ? -1 : Number(text.match(/^\d+$/)?.[0])),
  write: n => (n < 0 ? 'unlimited' : String(n || '')),
};
const retries = {
  max_attempts: { label: 'Most attempts', kind: attempts },
  max_backoff_seconds: { label: 'Longest backoff', kind: duration },
  pause_after_seconds: { label: 'Pause after failing for', kind: duration },
  ttl_seconds: { label: 'Time to live', kind: duration },
};
const calendar = { timezone: 'Time zone', hours: 'Sending hours' };

// limitPanel returns a function that draws the panel, and remembers how the last edit went.
export function limitPanel(app, tenant) {
  let outcome = null;
  let saving = false;
  // The version that was on show when typing began. The page goes on updating, but typed text hides that.
  let begun = null;
  const edit = async (form, policy, change) => {
    if (saving) return;
    saving = true;
    try {
      outcome = { tone: 'good', lines: await change({ kind: 'tenant', name: tenant, if_version: begun ?? policy.version }) };
      await app.refresh();
      form.reset();
      begun = null;
    } catch (error) {
      outcome = { tone: 'bad', lines: [error.message] };
      if (error.status === 409 && error.message.includes('since version')) {
        outcome.lines = ['Not saved: somebody else has changed this rule meanwhile. What applies now is shown here. Save again to change it all the same.'];
        await app.refresh();
        begun = null;
      }
    }
    saving = false;
    app.redraw();
  };
  const handlers = policy => ({
    oninput: () => { begun ??= policy.version; },
    onsubmit: event => {
      event.preventDefault();
      edit(event.target, policy, rule => save(rule, event.target.elements));
    },
  });
  const endTemporary = policy => event => edit(event.target.form, policy, async rule => {
    await post('rules/delete', { ...rule, temporary_only: true });
    return ['The temporary rule has ended.'];
  });
  return policy => panel('Limit', h('code', policy.limit), h('div.body',
    app.isAdmin && h('form.limit', handlers(policy),
      h('label.grow', 'Limit', h('input', { name: 'limit', value: policy.limit, required: true, autocomplete: 'off', spellcheck: 'false', 'aria-describedby': 'limit-hint' })),
      h('label', 'Concurrency', h('input', { name: 'concurrency', type: 'number', min: 1, placeholder: policy.concurrency })),
      h('label', 'Applies', h('select', { name: 'lasts' }, Object.entries(durations).map(([label, value]) => h('option', { value }, label)))),
      h('button.primary', 'Save'),
      policy.limit_until && policy.limit_from.kind === 'tenant' && h('button', { type: 'button', onclick: endTemporary(policy) }, 'End temporary rule'),
      h('p.muted', { id: 'limit-hint' }, 'Such as ', h('code', '100/s'), ', ', h('code', '2/s burst=10'), ' or ', h('code', '20/s + 10000/day fixed'), '.'),
      h('details', h('summary', 'Retries and expiry'), h('div', Object.entries(retries).map(([name, { label, kind }]) =>
        h('label', label, h('input', { name, placeholder: kind.write(policy[name]), autocomplete: 'off' }))))),
      h('details', h('summary', 'Time zone and hours'), h('div', Object.entries(calendar).map(([name, label]) =>
        h('label', label, h('input', { name, placeholder: policy[name] || 'UTC', autocomplete: 'off' })))))),
    h('div', { role: 'status' }, outcome && h('div.notice', { class: outcome.tone }, outcome.lines.map(line => h('p', format.sentence(line))))),
    describe(policy)));
}

// save leaves out a limit that was not touched when another field was, so that it stays the plan's or the default's.
async function save(rule, inputs) {
  const { limit, concurrency, lasts } = inputs;
  const fields = {};
  if (concurrency.value) fields.concurrency = concurrency.valueAsNumber;
  for (const [name, { label, kind }] of Object.entries(retries)) {
    const text = inputs[name].value.trim().toLowerCase();
    if (!text) continue;
    fields[name] = kind.read(text);
    if (!Number.isSafeInteger(fields[name])) throw new Error(`${label} must be ${kind.expected}.`);
  }
  for (const name of Object.keys(calendar)) {
    if (inputs[name].value.trim()) fields[name] = inputs[name].value;
  }
  if (Object.keys(fields).length === 0 || limit.value !== limit.defaultValue) fields.limit = limit.value;
  const result = await post('rules/set', { ...rule, ...fields, for_seconds: Number(lasts.value) });
  return [result.changed ? 'Saved. It applies to the waiting messages too.' : 'Nothing changed.', ...result.notes];
}

function origin(from) {
  const fixed = { environment: 'WEIR_DEFAULT_LIMIT', default: 'The stored default', tenant: 'Its own rule' };
  return from && (fixed[from.kind] ?? `${format.sentence(from.kind)} ${from.name}`);
}

const describe = p => facts([
  ['Worst case', format.sentence(p.worst_case)],
  ['Comes from', origin(p.limit_from)],
  ['Until', p.limit_until && format.moment(p.limit_until)],
  ['Concurrency', format.number(p.concurrency)],
  ['Plan', p.plan],
  ['Shared cap', p.shared_cap && `${p.shared_cap}, with weight ${p.weight}`],
  ['Most backlog', p.max_backlog && `${format.number(p.max_backlog)}, then ${p.overflow}`],
  ['Most age', p.max_age_seconds && `${format.span(p.max_age_seconds)}, then ${p.overflow}`],
  ...Object.entries(retries).map(([name, { label, kind }]) => [label, kind.write(p[name])]),
  [calendar.timezone, p.timezone],
  [calendar.hours, p.hours !== 'always' && p.hours],
  ['Adaptive', p.adaptive && 'Slows down when the sink struggles'],
  ['Shadow mode', p.shadow && 'Nothing waits; what would have is counted'],
  ['URL', p.url],
  ['Headers', p.headers.join(', ')],
]);

function whatChanged({ kind, before = {}, after, temporary }) {
  if (kind === 'pause') return after ? `Paused${temporary ? ' for a time' : ''}` : 'Pause ended';
  if (!after) return temporary ? 'Temporary rule ended' : 'Rule deleted';
  const named = rule => (rule.headers ? { ...rule, headers: Object.keys(rule.headers) } : rule);
  [before, after] = [named(before), named(after)];
  const fields = Object.keys({ ...before, ...after }).filter(field => String(before[field]) !== String(after[field]));
  const changes = fields.map(field => `${field.replaceAll('_', ' ')} ${field === 'max_attempts' && after[field] < 0 ? 'unlimited' : after[field] ?? 'unset'}`).join(', ') || 'renewed';
  return format.sentence(changes) + (temporary ? ', for a time' : '');
}

// changesPanel leaves out the edits of a plan or pattern that has the tenant's name.
export function changesPanel(edits) {
  const own = edits.filter(e => e.kind === 'tenant' || e.kind === 'pause');
  return own.length > 0 && panel('Latest changes', null, h('ul.body.changes', own.map(e =>
    h('li', h('span', whatChanged(e)), h('span.muted', `${format.dayAndMinute(e.at)} · ${e.by}`)))));
}
