// The form that edits one stored rule, lasting or temporary. It shows that rule's own fields and no
// others, so what is saved is what the form holds, and an empty field is left to more general rules.

import { get, given, post } from './api.js';
import { differenceList, titleOf } from './changes.js';
import { dialog, toast } from './dialog.js';
import { h } from './dom.js';
import { differences, duration, fields, read, written } from './fields.js';
import * as format from './format.js';

const previewDelay = 250;

export const keyOf = rule => given({ kind: rule.kind, name: rule.name, class: rule.class });

export const sameKey = (a, b) => JSON.stringify(keyOf(a)) === JSON.stringify(keyOf(b));

// load reads the version first, so that the rule is never older than it.
async function load(key, temporary) {
  const policy = await get('policy', { tenant: key.kind === 'tenant' && key.name });
  const rules = await get('rules', { kind: key.kind, name: key.name });
  return { policy, rule: rules.find(r => sameKey(r, key) && Boolean(r.expires_at) === temporary) };
}

export async function editRule(app, key, temporary) {
  const offered = fields.filter(field => field.fits(key));
  let base = await load(key, temporary);
  let preview = null;
  let timer;
  let previews = 0;

  // request returns the route and body that store what the form holds, or nothing if there is nothing to store.
  const request = () => {
    const inputs = box.form.elements;
    const typed = offered.map(field => [field, inputs[field.name].value.trim()]);
    const rule = { ...key, if_version: base.policy.version };
    if (typed.every(([, text]) => !text)) return base.rule && ['rules/delete', { ...rule, [temporary ? 'temporary_only' : 'lasting_only']: true }];
    const set = Object.fromEntries(typed.filter(([, text]) => text).map(([field, text]) => [field.name, read(field, text)]));
    return ['rules/set', {
      ...rule, ...set, ...addedSecrets(base.rule?.secrets, set.secrets),
      unset: typed.filter(([, text]) => !text).map(([field]) => field.name.replace(/_seconds$/, '')),
      for_seconds: temporary ? lifetime(inputs.lasts.value.trim(), base.rule, app.pool.now) : 0,
    }];
  };
  const showPreview = async () => {
    const mine = ++previews;
    const outcome = await foresee(base.rule, request).catch(error => h('p.problem', format.sentence(error.message)));
    if (mine !== previews) return;
    preview = outcome;
    box.redraw();
  };
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(showPreview, previewDelay);
  };
  // After a conflict, the fields that were not typed in follow the other edit.
  const rebase = async () => {
    const seen = base.rule;
    base = await load(key, temporary);
    oninput();
    return Object.assign(new Error('Not saved: somebody else has changed this rule. Save again to make your change on top of theirs.'),
      { detail: differenceList(seen, base.rule) });
  };
  const save = async () => {
    const change = request();
    const result = change && await post(...change).catch(async error => {
      throw error.status === 409 && error.message.includes('since version') ? await rebase() : error;
    });
    clearTimeout(timer);
    toast(!change || result.changed === false ? 'Nothing changed.' : ['Saved.', ...result.notes?.map(format.sentence) ?? []].join(' '));
    await app.refresh();
  };
  const body = () => [
    h('div.fields', { oninput },
      temporary && h('label.wide', base.rule ? `Lasts for (empty keeps its end, ${format.dayAndMinute(base.rule.expires_at)})` : 'Lasts for',
        h('input', { name: 'lasts', value: base.rule ? '' : '15m', autocomplete: 'off' })),
      [...Map.groupBy(offered, field => field.group)].map(([title, list]) => (title
        ? h('details.wide', { key: title, open: list.some(field => written(field, base.rule)) }, h('summary', title), h('div.fields', list.map(input)))
        : [list.map(input), hint()]))),
    h('div.preview', { role: 'status' }, h('h3', 'What will change'), preview ?? 'Nothing yet.'),
  ];
  const input = field => control(field, written(field, base.rule), !base.rule?.[field.name] && inherited(field, key, base.policy));
  const box = dialog([titleOf(key), temporary && ', for a time'], body, [{ label: 'Save', class: 'primary', submits: true, run: save }]);
  box.form.elements.limit.select();
  box.form.elements.limit.focus();
}

// addedSecrets puts those that were typed after the stored ones, which show only as placeholders, beside them.
const addedSecrets = (stored, typed) => stored && typed?.length > stored.length && stored.every((shown, i) => typed[i] === shown) &&
  { secrets: undefined, add_secrets: typed.slice(stored.length) };

function lifetime(typed, rule, now) {
  const seconds = typed || !rule ? read({ label: 'The time that it lasts', type: duration }, typed) : Math.floor((Date.parse(rule.expires_at) - Date.parse(now)) / 1000);
  if (seconds < 1) throw new Error('Say how long it lasts from now, such as 15m.');
  return seconds;
}

async function foresee(before, request) {
  const [route, body] = request() ?? [];
  if (!route) return 'Nothing.';
  if (route === 'rules/delete') return [differenceList(before), h('p', 'The rule is deleted, since it sets nothing.')];
  const { rule, changed, worst_case: worstCase, notes } = await post(route, { ...body, if_version: undefined, dry_run: true });
  if (!changed) return 'Nothing.';
  return [
    differences(before, rule).length > 0 ? differenceList(before, rule) : !rule.expires_at && 'A secret is replaced.',
    [worstCase, rule.expires_at && `It ends ${format.moment(rule.expires_at)}`, ...notes].filter(Boolean).map(line => h('p', format.sentence(line))),
  ];
}

// inherited is what applies now, where that is known, to show in an empty field.
const inherited = (field, key, policy) => key.kind === 'tenant' && !key.class && field.group !== 'Endpoint' && policy[field.name] && written(field, policy);

function control({ name, label, type }, value, placeholder) {
  const plain = { name, autocomplete: 'off', spellcheck: 'false' };
  return h('label', { key: name, class: ['limit', 'url', 'secrets', 'headers'].includes(name) && 'wide' }, label,
    type.options ? h('select', { name }, ['', ...Object.keys(type.options)].map(o => h('option', { value: o, selected: o === value }, o || 'Not set')))
      : type.lines ? h('textarea', plain, value) : h('input', { ...plain, value, placeholder: placeholder || type.hint }));
}

const hint = () => h('p.wide.muted', 'A limit is such as ', h('code', '100/s'), ' or ', h('code', '20/s + 10000/day fixed'), '. An empty field is left to more general rules.');
