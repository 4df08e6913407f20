// The pool at a glance.

import { get, post } from './api.js';
import { backlogChart, lagChart, rangePicker, ratesChart } from './charts.js';
import { attempt, dialog, toast } from './dialog.js';
import { h } from './dom.js';
import * as format from './format.js';
import { rangeOf } from './history.js';
import { columns } from './lanes.js';
import { capsPanel } from './quotas.js';
import { link } from './route.js';
import { lagIsKnown, verdict } from './verdict.js';
import { empty, panel, stat, table } from './widgets.js';
import { workersPanel } from './workers.js';

const shownTenants = 5;

export function overviewPage(app) {
  const [rates, lag, backlog] = [ratesChart(app), lagChart(app), backlogChart(app)];
  return {
    title: 'Overview',
    async load() {
      const [page] = await Promise.all([get('tenants', { limit: shownTenants }), app.history.load(rangeOf(app.params))]);
      return page;
    },
    view({ tenants, total }) {
      const { pool, history } = app;
      const range = history.window();
      return [
        h('div.title', h('h1', 'Overview'), h('span.muted', describe(pool)), rangePicker(app), app.isAdmin && pauseButton(app)),
        verdict(pool),
        stats(pool, history.rates()),
        h('div.charts',
          rates(range, range.points, 'Messages a second'),
          lag(range, range.lag, 'Could go, but has not'),
          backlog(range, range.points, 'Held back on purpose')),
        panel('Largest backlogs', total > 0 && h('a', { href: link('tenants') }, `All ${format.count(total, 'tenant')}`),
          total > 0
            ? table(columns, tenants, t => t.tenant)
            : empty('No tenants yet', 'A tenant appears here with its first message.')),
        capsPanel(pool),
        workersPanel(pool),
      ];
    },
  };
}

const describe = pool => [
  pool.definition?.source,
  pool.default_limit && `default ${pool.default_limit}`,
  pool.shared_cap && `shared cap ${pool.shared_cap}`,
].filter(Boolean).join(' · ');

function stats(pool, rates) {
  const rate = value => (value === undefined ? format.none : format.rate(value));
  const known = lagIsKnown(pool);
  return h('div.stats',
    stat('In', rate(rates.in), `${format.number(pool.totals.received)} received`),
    stat('Out', rate(rates.out), `${format.number(pool.totals.delivered)} delivered`),
    stat('Lag', known ? format.number(pool.lag.source) : 'Unknown',
      known && `in the source · inbox ${format.span(pool.lag.inbox_oldest_seconds)} behind`),
    stat('Backlog', format.number(pool.backlog), `${format.count(pool.waiting_tenants, 'tenant')} · ${format.bytes(pool.bytes)}`),
    stat('Dead letters', format.number(pool.dead_letters), pool.dead_letters > 0 ? h('a', { href: link('dead') }, 'Inspect and replay') : 'None kept'));
}

function pauseButton(app) {
  const change = async (verb, done) => {
    await post(`tenant/${verb}`, { all: true });
    toast(done);
    app.refresh();
  };
  if (app.pool.paused) return h('button.primary', { onclick: attempt(() => change('resume', 'The pool is resumed.')) }, 'Resume pool');
  return h('button', {
    onclick: () => dialog('Pause the pool?', h('p', 'Nothing is sent for any tenant until you resume. Messages keep arriving, and wait in the backlog.'),
      [{ label: 'Pause pool', class: 'danger', run: () => change('pause', 'The pool is paused.') }]),
  }, 'Pause pool');
}
