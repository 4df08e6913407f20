// One tenant: what it waits on, its history, and its controls.

import { get } from './api.js';
import { changesPanel, isPause } from './changes.js';
import { backlogChart, rangePicker, ratesChart } from './charts.js';
import { classesPanel } from './classes.js';
import { failureControls, laneControls } from './controls.js';
import { h } from './dom.js';
import * as format from './format.js';
import { History, rangeOf } from './history.js';
import { eta, oldest, waiting, waitingOn, whyWaiting } from './lanes.js';
import { policyPanel } from './policy.js';
import { quotasPanel } from './quotas.js';
import { link } from './route.js';
import { ruleList, ruleReader } from './rules.js';
import { facts, name, panel, stat } from './widgets.js';

export function tenantPage(app) {
  const tenant = app.params.name ?? '';
  const history = new History(tenant);
  const [rates, backlog, readRules] = [ratesChart(app), backlogChart(app), ruleReader(app)];
  return {
    title: tenant,
    section: 'tenants',
    async load() {
      const [t, policy, edits, dead] = await Promise.all([
        get('tenant', { tenant }), get('policy', { tenant }), get('rules/history', { name: tenant, limit: 8 }), get('dead-letters', { tenant, limit: 1 }),
      ]);
      history.record(app.pool.now, t, waiting(t));
      await history.load(rangeOf(app.params));
      return { t, policy, edits, kept: dead.total, rules: await readRules(policy.version, { kind: 'tenant', name: tenant }) };
    },
    view({ t, policy, edits, kept, rules }) {
      const range = history.window();
      return [
        h('div.title', h('h1', name(tenant)), h('span.muted', `shard ${t.shard}`), rangePicker(app), laneControls(app, { tenant }, t)),
        h('p.card.why', h('span.muted', 'Waiting on'), waitingOn(t),
          t.paused_by?.map(whyPaused).join(' ') ?? whyAClassWaits(t) ?? whyWaiting(t)),
        t.classes?.some(isFailing) ? t.classes.map(c => failing(app, { tenant, class: c.class }, c)) : failing(app, { tenant }, t),
        stats(app, t, kept),
        t.classes?.length > 0 && classesPanel(app, t),
        h('div.charts', rates(range, range.points, 'Messages a second'), backlog(range, range.points, 'Held back on purpose')),
        h('div.columns',
          h('div.stack', panel('Its own rules', null, ruleList(app, policy.version, rules, { kind: 'tenant', name: tenant })), policyPanel(policy)),
          h('div.stack', quotasPanel(app, t), lastError(app, t), counters(t), changesPanel(app, edits.filter(e => e.kind === 'tenant' || isPause(e))))),
      ];
    },
  };
}

function whyPaused({ kind, name: paused, until }) {
  const end = until ? ` until ${format.moment(until)}` : '';
  if (!paused) return `The whole pool is paused${end}. Resume it on the overview.`;
  if (kind === 'pause-pattern') return `The pattern ${paused} is paused${end}.`;
  return `Nothing is sent${end || ' until it is resumed'}. Its messages are kept.`;
}

// A tenant waits on whatever holds the class with the most messages. That need not hold the others.
function whyAClassWaits({ classes, waiting_on: cause }) {
  const held = classes?.filter(c => c.waiting_on === cause && waiting(c) > 0).toSorted((a, b) => waiting(b) - waiting(a))[0];
  const says = { pause: ' is paused.', hours: ' is outside the hours in which it may be sent.' }[cause];
  return held && says && h('span', 'Its class ', name(held.class), says);
}

const isFailing = t => t.failing_since || t.blocker;

function failing(app, lane, t) {
  if (!isFailing(t)) return null;
  return h('div.notice.bad.failing',
    lane.class && h('b', 'Class ', name(lane.class)),
    t.failing_since && h('p', `Failing since ${format.moment(t.failing_since)}.`, t.last_status && ` The last answer was ${t.last_status}.`),
    t.blocker && h('p', 'To keep their order, its other messages wait behind message ', h('code', t.blocker), '.'),
    app.isAdmin && h('p', failureControls(app, lane, t)));
}

function stats(app, t, kept) {
  const adapted = t.throttle < 1 ? `, adapted to ${Math.round(t.throttle * 100)}%` : '';
  const drains = waiting(t) > 0 && t.eta_bound === 'exact' && t.eta_seconds < 300 * 86400;
  const writeTime = t.eta_seconds < 6 * 3600 ? format.clock : format.dayAndMinute;
  return h('div.stats',
    stat('Rate', format.rate(t.rate), `of ${t.limit || 'no limit yet'}${adapted}`),
    stat('Backlog', format.number(t.backlog), `and ${format.number(t.held)} held or in flight`),
    stat('Oldest', oldest(t), 'age of its first waiting message'),
    waited(t),
    stat('ETA', eta(t), drains ? `what waits now is sent by ${writeTime(Date.parse(app.pool.now) + t.eta_seconds * 1000)}` : 'until what waits now is sent'),
    stat('Dead letters', format.number(kept), kept > 0 ? h('a', { href: link('dead', { tenant: t.tenant }) }, 'Inspect and replay') : 'None kept'));
}

function waited({ wait }) {
  if (!wait) return stat('Waited', format.none, 'nothing is delivered yet');
  return stat('Waited', [format.brief(wait.p50_seconds), h('small', ' median')],
    `p90 ${format.brief(wait.p90_seconds)}, p99 ${format.brief(wait.p99_seconds)}, over its last ${format.count(wait.messages, 'message')}`);
}

function lastError(app, t) {
  if (!t.last_error) return panel('Last error', null, h('p.body.muted', 'None of its sends has failed.'));
  const ago = format.span((Date.parse(app.pool.now) - Date.parse(t.last_error_at)) / 1000);
  return panel('Last error', h('span.muted', { title: format.moment(t.last_error_at) }, `${ago} ago`), h('div.body', h('pre', t.last_error)));
}

function counters(t) {
  const always = ['received', 'delivered', 'deferred', 'retried'];
  const shown = [...always, ...['dead', 'dropped', 'lost', 'shadowed'].filter(counter => t[counter] > 0)];
  return panel('Messages in all', null, h('div.body.across', facts(shown.map(counter => [format.sentence(counter), format.number(t[counter])]))));
}
