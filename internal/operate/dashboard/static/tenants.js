// The list of tenants.

import { get } from './api.js';
import { h } from './dom.js';
import * as format from './format.js';
import { columns, reasons } from './lanes.js';
import { empty, offsetOf, pager, pageSize, searchBox, table, toggle } from './widgets.js';

export function tenantsPage(app) {
  return {
    title: 'Tenants',
    async load() {
      const { search, waiting, waiting_on: cause, failing, sort, reverse } = app.params;
      const page = await get('tenants', { search: search?.trim(), waiting, waiting_on: cause, failing, sort, reverse, offset: offsetOf(app.params), limit: pageSize });
      return { ...page, hidden: page.total === 0 && (await get('tenants', { search: search?.trim(), limit: 1 })).total };
    },
    view: ({ tenants, total, hidden }) => [
      h('div.title', h('h1', 'Tenants')),
      h('section.card.panel',
        h('header.filters', searchBox(app, 'search', 'Search by name'), causePicker(app), toggle(app, 'waiting', 'With a backlog'), toggle(app, 'failing', 'Failing')),
        tenants.length > 0 ? table(columns.map(c => sortable(app, c)), tenants, t => t.tenant) : nobody(app, total, hidden),
        pager(app, tenants.length, total)),
    ],
  };
}

const causePicker = app => h('select', { name: 'waiting_on', 'aria-label': 'Waiting on', onchange: event => app.filter({ waiting_on: event.target.value, offset: 0 }) },
  Object.entries(reasons).map(([cause, [, label]]) => (cause === 'nothing'
    ? h('option', { value: '' }, 'Waiting on…')
    : h('option', { value: cause, selected: cause === app.params.waiting_on }, label))));

const filters = { waiting_on: 'Waiting on', waiting: 'With a backlog', failing: 'Failing' };

// nobody names the filters that hide the tenants which the search alone would find.
function nobody(app, total, hidden) {
  if (total > 0) return empty('The list ends before this page');
  if (hidden > 0) {
    const on = Object.keys(filters).filter(param => app.params[param]).map(param => `“${filters[param]}”`);
    return empty('No tenant matches', `${format.count(hidden, 'tenant')} ${hidden === 1 ? 'is' : 'are'} hidden by ${on.join(' and ')}.`);
  }
  if (app.params.search) return empty('No tenant matches', 'Only tenants that have had a message are listed.');
  return empty('No tenants yet', 'A tenant appears here with its first message.');
}

// Names go from A and figures from the most, unless reversed.
function sortable(app, column) {
  if (!column.sort) return column;
  const active = column.sort === (app.params.sort ?? 'backlog');
  const reversed = app.params.reverse === 'true';
  const order = (column.sort === 'name') === reversed ? 'descending' : 'ascending';
  const onclick = () => app.filter({ sort: column.sort, reverse: active && !reversed, offset: 0 });
  return { ...column, heading: h('th', { class: column.class, scope: 'col', 'aria-sort': active && order }, h('button', { onclick }, column.title)) };
}
