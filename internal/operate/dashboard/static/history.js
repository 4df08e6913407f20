// The points of the charts. The store keeps counters by the minute; what is finer than that
// is sampled while the page is open. It also keeps samples of the pool's lag.

import { get } from './api.js';

const minute = 60_000;
const keepSamples = 60 * minute;
// Counters move once per commit, so rates are averaged over up to this long.
const rateSpan = 7000;
// Samples further apart than this say nothing of the time between, as when the tab was hidden.
const leastGap = 30_000;
const maxPoints = 360;

// The spans that a chart can show, in minutes.
export const ranges = { '5m': 5, '1h': 60, '24h': 1440, '7d': 10080 };
export const rangeOf = params => (Object.hasOwn(ranges, params.range) ? params.range : '5m');

// History follows one tenant or, with no name, the pool. A point has a time t, the totals received
// and delivered until then, and the messages then waiting.
export class History {
  #samples = [];
  #loaded = {};

  constructor(tenant) {
    this.tenant = tenant;
  }

  // record takes the counters, the messages waiting, and any other figures to chart, as of now.
  record(now, { received, delivered }, waiting, more = {}) {
    const t = Date.parse(now);
    if (t <= this.#samples.at(-1)?.t) return;
    this.#samples = [...this.#samples.filter(s => t - s.t < keepSamples), { t, received, delivered, waiting, ...more }];
  }

  // rates returns in and out over the last few seconds. They are undefined until there are two samples.
  rates() {
    return withRates(this.#samples.slice(-10)).at(-1);
  }

  // load fetches the range's minutes, unless it did so a moment ago.
  async load(range) {
    const latest = this.#samples.at(-1);
    if (this.#loaded.range === range && latest.t - this.#loaded.t < (range === '5m' ? 10_000 : minute)) return;
    const span = { minutes: Math.min(ranges[range] + 1, ranges['7d']) };
    const [minutes, seen] = await Promise.all([get('traffic', { tenant: this.tenant, ...span }), this.tenant ? [] : get('lag', span)]);
    const lag = seen.map(s => ({ t: Date.parse(s.at), source: s.source, inbox: s.inbox_records, ready: s.ready_tenants }));
    this.#loaded = { range, t: latest.t, lag, points: pointsBefore(latest, minutes) };
  }

  // window returns the loaded range: its bounds, its lag, and the best points there are for it.
  window() {
    const { range, lag, points } = this.#loaded;
    const to = this.#samples.at(-1).t;
    const from = to - ranges[range] * minute;
    const samples = this.#samples.filter(s => s.t >= from);
    const fine = range === '5m' ? samples : samples.slice(-1);
    const coarse = points.filter(p => !fine.some(s => Math.abs(s.t - p.t) < rateSpan));
    const gap = Math.max(leastGap, 3 * (to - from) / maxPoints);
    return { from, to, gap, lag: [...lag, ...fine].sort((a, b) => a.t - b.t), points: withRates([...coarse, ...fine].sort((a, b) => a.t - b.t)) };
  }
}

// pointsBefore works back from a sample to the starts of the minutes, by undoing what came and went since.
function pointsBefore({ t: now, received, delivered, waiting }, minutes) {
  const every = Math.ceil(minutes.length / maxPoints) * minute;
  const points = [];
  for (const m of minutes.toReversed()) {
    const t = Date.parse(m.at);
    received -= m.received;
    delivered -= m.delivered;
    waiting -= m.received - m.delivered - m.dead - m.dropped - m.lost;
    if (t < now && (t % every === 0 || m === minutes[0])) points.unshift({ t, received, delivered, waiting: Math.max(waiting, 0) });
  }
  return points;
}

// withRates gives each point the mean rates of the span that ends at it.
function withRates(points) {
  return points.map((p, i) => {
    const earlier = points.slice(Math.max(i - 20, 0), i).filter(q => p.t - q.t >= 1000);
    const base = earlier.find(q => p.t - q.t <= rateSpan) ?? earlier.at(-1);
    const perSecond = total => base && Math.max(p[total] - base[total], 0) / (p.t - base.t) * 1000;
    return { ...p, in: perSecond('received'), out: perSecond('delivered') };
  });
}
