// A line chart over time. Pointing at it, or the arrow keys, put that moment's values in its legend.

import { h } from './dom.js';
import * as format from './format.js';

const size = 1000;

// chart returns a function that draws one chart and remembers where its cursor is. Each of the
// series has a field of the points, a label and a colour. With breaks, a line stops where its points are more than the range's gap apart.
// With means, each value is the mean since the point before, and a long span is drawn level.
export function chart(redraw, { title, series, write, least = 1, breaks = false, means = false }) {
  let cursor = null;
  return ({ from, to, gap }, points, note) => {
    const top = roundUp(Math.max(least, ...points.flatMap(p => series.map(s => p[s.field] ?? 0))));
    const x = t => ((t - from) / (to - from) * size).toFixed(1);
    const y = value => (size - value / top * size).toFixed(1);
    const visible = points.filter(p => p.t >= from);
    const shown = (cursor !== null && visible.find(p => p.t >= cursor)) || visible.at(-1);
    const writeTime = to - from > 3_600_000 ? format.dayAndMinute : format.clock;
    const move = t => {
      cursor = t ?? null;
      redraw();
    };
    const onpointermove = event => {
      const box = event.currentTarget.getBoundingClientRect();
      move(from + (event.clientX - box.left) / box.width * (to - from));
    };
    const onkeydown = event => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (step) move((visible[visible.indexOf(shown) + step] ?? shown)?.t);
    };
    const pointed = cursor !== null && shown;
    return h('section.card.chart',
      h('header', h('h2', title), h('span.muted', pointed ? writeTime(shown.t) : note)),
      h('div.legend', series.map(s => h('span', { class: s.colour }, h('i'), s.label,
        h('b', shown?.[s.field] === undefined ? format.none : write(shown[s.field]))))),
      h('div.plot',
        h('div.y', { 'aria-hidden': 'true' }, [top, top / 2, 0].map(value => h('span', format.compact(value)))),
        h('svg', {
          viewBox: `0 0 ${size} ${size}`, preserveAspectRatio: 'none', tabindex: 0, role: 'img',
          'aria-label': `${title} over time. The arrow keys move through it.`,
          onpointermove, onkeydown, onpointerleave: () => move(), onblur: () => move(),
        },
        [0, size / 2, size].map(at => h('line.grid', { x1: 0, x2: size, y1: at, y2: at })),
        series.map(s => lines(runsOf(means ? levelled(points) : points, s.field, breaks ? gap : Infinity).map(run => run.map(p => [x(p.t), y(p[s.field])])), s.colour)),
        pointed && h('line.cursor', { x1: x(shown.t), x2: x(shown.t), y1: 0, y2: size })),
        h('div.x', { 'aria-hidden': 'true' }, [from, (from + to) / 2, to].map(t => h('span', writeTime(t))))));
  };
}

function lines(runs, colour) {
  return [
    h('path.area', { class: colour, d: runs.map(run => `M${run[0][0]},${size}L${run.join(' ')}V${size}Z`).join('') }),
    h('path.line', { class: colour, d: runs.map(run => `M${run[0]}L${run.join(' ')}`).join('') }),
  ];
}

function runsOf(points, field, gap) {
  const runs = [];
  for (const p of points.filter(p => p[field] !== undefined)) {
    if (runs.length === 0 || p.t - runs.at(-1).at(-1).t > gap) runs.push([]);
    runs.at(-1).push(p);
  }
  return runs;
}

const levelled = points => points.flatMap((p, i) => (p.t - points[i - 1]?.t > 10_000 ? [{ ...p, t: points[i - 1].t }, p] : [p]));

// roundUp returns a round number somewhat above value, whose half is round too.
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1.2, 1.6, 2, 3, 4, 6, 8, 10, 12].find(step => step * unit >= value * 1.02);
}
