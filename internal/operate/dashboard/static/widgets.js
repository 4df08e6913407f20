// Small parts that several pages use.

import { h } from './dom.js';
import * as format from './format.js';
import { link } from './route.js';

export const pageSize = 50;

// name isolates foreign text, so that its direction cannot rearrange what is around it.
export const name = text => h('bdi.name', text);

export const tenantLink = tenant => h('a', { href: link('tenant', { name: tenant }) }, name(tenant));

// A tone is good, info, warn, bad or plain.
export const badge = (tone, text, title) => h('span.badge', { class: tone, title }, text);

export const stat = (label, value, detail) =>
  h('div.card.stat', { 'data-stat': label }, h('h2', label), h('strong', value), h('span.muted', detail));

export const empty = (title, ...hint) => h('div.empty', h('strong', title), h('p.muted', ...hint));

export const panel = (title, aside, ...body) => h('section.card.panel', h('header', h('h2', title), aside), ...body);

export const gauge = (value, max, label) => h('progress', { value: Math.min(value, max), max: max || 1, 'aria-label': label });

// facts lists pairs of label and value, except those with no value.
export const facts = pairs => h('dl', pairs.filter(([, value]) => value).map(([label, value]) =>
  h('div', { key: label }, h('dt', label), h('dd', value))));

// A column has a title and a cell function, and may have a class and a heading of its own.
export function table(columns, rows, keyOf) {
  return h('div.scroll', h('table',
    h('thead', h('tr', columns.map(c => c.heading ?? h('th', { class: c.class, scope: 'col' }, c.title)))),
    h('tbody', rows.map(row => h('tr', { key: keyOf(row) },
      columns.map(c => h('td', { class: c.class, 'data-column': c.title }, c.cell(row))))))));
}

export const offsetOf = params => Math.max(parseInt(params.offset, 10) || 0, 0);

// pager keeps its buttons focusable at either end, so that the keyboard does not lose its place.
export function pager(app, shown, total) {
  const offset = offsetOf(app.params);
  const turn = (event, to) => {
    event.target.closest('section').scrollIntoView();
    app.filter({ offset: to });
  };
  const step = (label, to, possible) =>
    h('button', { 'aria-disabled': String(!possible), onclick: possible && (event => turn(event, to)) }, label);
  return total > 0 && h('footer',
    h('span.muted', shown > 0 ? `${format.number(offset + 1)}–${format.number(offset + shown)} of ${format.number(total)}` : `${format.number(total)} in all`),
    step('Previous', Math.max(Math.min(offset, total) - pageSize, 0), offset > 0),
    step('Next', offset + pageSize, offset + pageSize < total));
}

// searchBox filters the page by one parameter, once typing has paused.
export function searchBox(app, param, label) {
  return h('input', {
    type: 'search', name: param, value: app.params[param], placeholder: label, 'aria-label': label, autocomplete: 'off', spellcheck: 'false',
    oninput: event => app.filter({ [param]: event.target.value, offset: 0 }, 200),
  });
}

export const toggle = (app, param, label) => h('label.check', h('input', {
  type: 'checkbox', name: param, checked: app.params[param] === 'true',
  onchange: event => app.filter({ [param]: event.target.checked, offset: 0 }),
}), label);
