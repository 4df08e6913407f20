// The dashboard's three charts, and the choice of their range.

import { chart } from './chart.js';
import { h } from './dom.js';
import * as format from './format.js';
import { rangeOf, ranges } from './history.js';

export const ratesChart = app => chart(app.redraw, {
  title: 'Rates', write: format.rate, least: 0.1, means: true,
  series: [{ field: 'in', label: 'In', colour: 'violet' }, { field: 'out', label: 'Out', colour: 'teal' }],
});

export const backlogChart = app => chart(app.redraw, {
  title: 'Backlog', write: format.number, least: 9,
  series: [{ field: 'waiting', label: 'Waiting', colour: 'blue' }],
});

export const lagChart = app => chart(app.redraw, {
  title: 'Lag', write: format.number, least: 90, breaks: true,
  series: [
    { field: 'source', label: 'Source', colour: 'orange' },
    { field: 'inbox', label: 'Inbox', colour: 'violet' },
    { field: 'ready', label: 'Slots', colour: 'teal' },
  ],
});

export const rangePicker = app => h('div.segments', { role: 'group', 'aria-label': 'Range of the charts' },
  Object.keys(ranges).map(range => h('button', {
    'aria-pressed': String(range === rangeOf(app.params)), onclick: () => app.filter({ range }),
  }, range)));
