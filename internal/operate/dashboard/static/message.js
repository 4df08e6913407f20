// A waiting or dead message, in full.

import { h } from './dom.js';
import * as format from './format.js';
import { facts } from './widgets.js';

// Past this many characters a browser is slow to lay the text out.
const shownLength = 65536;

export function messageView(m) {
  const body = format.data(m.body);
  return h('div.message',
    facts([
      ['Received', format.moment(m.received_at)],
      ['Subject', m.subject],
      ['Topic', m.topic],
      ['Key', m.key && format.data(m.key)],
      ['Position', `${m.partition} at ${m.offset}`],
      ['Cost', m.cost !== 1 && format.number(m.cost)],
    ]),
    m.headers.length > 0 && [h('h3', 'Headers'), h('pre', m.headers.map(e => `${e.name}: ${format.data(e.value)}`).join('\n'))],
    h('h3', `Body, ${format.bytes(m.size)}`),
    h('pre', body.slice(0, shownLength) || '(empty)'),
    body.length > shownLength && h('p.muted', 'This is only its start. The command line gives all of it, with --json.'));
}
