// The pool's rules, and those of one tenant.

import { get, post } from './api.js';
import { changesPanel, settings, titleOf } from './changes.js';
import { attempt, dialog, toast } from './dialog.js';
import { h } from './dom.js';
import { editRule, keyOf, sameKey } from './editor.js';
import * as format from './format.js';
import { link } from './route.js';
import { badge, pageSize, panel, searchBox } from './widgets.js';

// ruleReader returns a function that lists rules, and asks again only for another version or query.
export function ruleReader(app) {
  let last = {};
  return async (version, ...queries) => {
    const asked = JSON.stringify([version, queries]);
    if (asked !== last.asked) last = { asked, rules: (await Promise.all(queries.map(query => get('rules', query)))).flat() };
    return last.rules.filter(r => !(Date.parse(r.expires_at) <= Date.parse(app.pool.now)));
  };
}

export function rulesPage(app) {
  const read = ruleReader(app);
  return {
    title: 'Rules',
    async load() {
      const [{ version }, edits] = await Promise.all([get('policy'), get('rules/history', { limit: 20 })]);
      const kinds = ['environment', 'default', 'cap', 'plan', 'pattern'].map(kind => ({ kind }));
      return { version, edits, rules: await read(version, ...kinds, { kind: 'tenant', search: app.params.search?.trim(), limit: pageSize }) };
    },
    view({ version, edits, rules }) {
      const of = (...kinds) => rules.filter(r => kinds.includes(r.kind));
      const list = (kinds, ...always) => ruleList(app, version, of(...kinds), ...always);
      const adder = (kind, label) => app.isAdmin && h('button.small', { onclick: () => addRule(app, { kind }, 'name', `Add a ${label}`) }, `Add a ${label}…`);
      return [
        h('div.title', h('h1', 'Rules'), h('span.muted', "Field by field, a tenant's own rule wins over a pattern, and that over the default")),
        h('div.columns.uneven',
          h('div.stack',
            panel('For every tenant', null, list(['environment', 'default'], { kind: 'default' })),
            panel('For all tenants together', null, list(['cap'], { kind: 'cap' })),
            panel('Plans', adder('plan', 'plan'), list(['plan'])),
            panel('Patterns', adder('pattern', 'pattern'), list(['pattern'])),
            panel('Tenants', [searchBox(app, 'search', 'Search by name'), adder('tenant', "tenant's rule")], list(['tenant']),
              of('tenant').length === pageSize && h('footer.muted', `These are the first ${pageSize}. Search for others.`))),
          changesPanel(app, edits)),
      ];
    },
  };
}

// addRule asks for what a key lacks, which is its name or its class, and opens that rule.
function addRule(app, key, part, title) {
  const label = part === 'class' ? 'Class, or a pattern with * for any text' : key.kind === 'pattern' ? 'Pattern, with * for any text' : 'Name';
  const run = () => editRule(app, { ...key, [part]: box.form.elements.name.value }, false);
  const box = dialog(title, h('label', label, h('input', { name: 'name', required: true, autofocus: true, autocomplete: 'off' })),
    [{ label: 'Next', class: 'primary', submits: true, run }]);
}

// ruleList shows each lasting rule with the temporary one above it. Those in always are shown even if they do not exist.
export function ruleList(app, version, rules, ...always) {
  const missing = always.filter(key => !rules.some(r => sameKey(r, key)));
  const groups = [...Map.groupBy([...rules.filter(r => r.kind === 'environment'), ...missing, ...rules], r => JSON.stringify(keyOf(r)))];
  if (groups.length === 0) return h('p.body.muted', 'None');
  return h('ul.rules', groups.map(([id, [first]]) => {
    const key = keyOf(first);
    const [lasting, temporary] = [false, true].map(expires => rules.find(r => sameKey(r, key) && Boolean(r.expires_at) === expires));
    const editable = app.isAdmin && key.kind !== 'environment';
    const edit = (label, forATime) => h('button.small', { onclick: attempt(() => editRule(app, key, forATime)) }, label);
    const remove = (label, rule) => h('button.small.risky', { onclick: () => deleteRule(app, version, rule) }, label);
    const forAClass = h('button.small', { onclick: () => addRule(app, key, 'class', 'Add a rule for a class') }, 'For a class…');
    return h('li', { key: id, 'data-rule': Object.values(key).join(' ') },
      h('div',
        h('div', h('b', key.kind === 'tenant' ? h('a', { href: link('tenant', { name: key.name }) }, titleOf(key)) : titleOf(key)),
          lasting ? settings(lasting) : h('p.muted', 'No lasting rule')),
        editable && h('span.actions', edit('Edit…', false), !temporary && edit('For a time…', true), !key.class && forAClass, lasting && remove('Delete…', lasting))),
      temporary && h('div.temporary',
        h('div', badge('warn', `Until ${format.dayAndMinute(temporary.expires_at)}`), settings(temporary)),
        editable && h('span.actions', edit('Change…', true), remove('End…', temporary))));
  }));
}

function deleteRule(app, version, rule) {
  const [verb, only] = rule.expires_at ? ['End', 'temporary_only'] : ['Delete', 'lasting_only'];
  const run = async () => {
    await post('rules/delete', { ...keyOf(rule), [only]: true, if_version: version });
    toast(rule.expires_at ? 'The temporary rule has ended.' : 'The rule is deleted.');
    await app.refresh();
  };
  dialog(`${verb} this rule?`, [h('b', titleOf(rule)), settings(rule), h('p', 'These fields are then left to more general rules.')],
    [{ label: `${verb} it`, class: 'danger', run }]);
}
