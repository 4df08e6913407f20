// The points of the charts. The store keeps counters by the minute; what is finer than that, and
// all lag, is sampled while the page is open.

import { get } from './api.js';

const minute = 60_000;
const keepSamples = 60 * minute;
// Counters move once per commit, so a rate over less than this would jump.
const rateSpan = 5000;
// Samples further apart than this say nothing of the time between, as when the tab was hidden.
export const gap = 30_000;
const maxPoints = 360;

// The spans that a chart can show, in minutes.
export const ranges = { '5m': 5, '1h': 60, '24h': 1440, '7d': 10080 };
export const rangeOf = params => (Object.hasOwn(ranges, params.range) ? params.range : '5m');

// History follows one tenant or, with no name, the pool.
export class History {
  samples = [];
  #minutes = { list: [] };

  constructor(tenant) {
    this.tenant = tenant;
  }

  // record takes the counters, the messages waiting, and any other figures to chart, as of now.
  record(now, counters, waiting, more = {}) {
    const t = Date.parse(now);
    if (t <= this.samples.at(-1)?.t) return;
    const recent = this.samples.filter(s => t - s.t < gap);
    const base = recent.findLast(s => t - s.t >= rateSpan) ?? recent.find(s => t - s.t >= 1000);
    const perSecond = name => base && Math.max(counters[name] - base.counters[name], 0) / (t - base.t) * 1000;
    this.samples = this.samples.filter(s => t - s.t < keepSamples);
    this.samples.push({ t, counters, waiting, in: perSecond('received'), out: perSecond('delivered'), ...more });
  }

  get latest() {
    return this.samples.at(-1);
  }

  // load fetches the range's minutes, unless it did so a moment ago.
  async load(range) {
    const { t, waiting } = this.latest;
    if (this.#minutes.range === range && t - this.#minutes.t < (range === '5m' ? 10_000 : gap)) return;
    const list = await get('traffic', { tenant: this.tenant, minutes: Math.min(ranges[range] + 2, ranges['7d']) });
    this.#minutes = { range, t, list, points: pointsOf(list, t, waiting) };
  }

  // total adds up a counter over the loaded minutes.
  total(name) {
    return this.#minutes.list.reduce((sum, m) => sum + m[name], 0);
  }

  // window returns the loaded range: its bounds, its samples, and the best points there are for it.
  window() {
    const { range, points: coarse } = this.#minutes;
    const to = this.latest.t;
    const from = to - ranges[range] * minute;
    const samples = this.samples.filter(s => s.t >= from);
    const fine = range === '5m' ? samples : [];
    const points = coarse.filter(p => !fine.some(s => Math.abs(s.t - p.t) < gap / 2));
    return { from, to, samples, points: [...points, ...fine].sort((a, b) => a.t - b.t) };
  }
}

// pointsOf gives a point at the end of each group of minutes. What was waiting then is worked
// back from what waits now, by undoing what came and went since.
function pointsOf(minutes, now, waiting) {
  const size = Math.ceil(minutes.length / maxPoints);
  const points = [];
  for (let end = minutes.length; end > 0; end -= size) {
    const group = minutes.slice(Math.max(end - size, 0), end);
    const sum = name => group.reduce((total, m) => total + m[name], 0);
    const t = Math.min(Date.parse(group.at(-1).at) + minute, now);
    const elapsed = t - Date.parse(group[0].at);
    const perSecond = name => (elapsed >= rateSpan ? sum(name) / elapsed * 1000 : undefined);
    points.unshift({ t, waiting: Math.max(waiting, 0), in: perSecond('received'), out: perSecond('delivered') });
    waiting -= sum('received') - sum('delivered') - sum('dead') - sum('dropped') - sum('lost');
  }
  return points;
}
