// A waiting or dead message, in full.

import { h } from './dom.js';
import * as format from './format.js';
import { facts } from './widgets.js';

// A browser is slow to lay out more than about this many characters, so the rest comes on request.
const partLength = 65536;
const hexRow = 16;

const bytesOf = d => (d?.base64 ? Uint8Array.from(atob(d.base64), c => c.charCodeAt(0)) : new TextEncoder().encode(d?.text ?? ''));

function hex(bytes) {
  const rows = [];
  for (let at = 0; at < bytes.length; at += hexRow) {
    const row = [...bytes.subarray(at, at + hexRow)];
    const digits = row.map(b => b.toString(16).padStart(2, '0')).join(' ').padEnd(3 * hexRow);
    rows.push(`${at.toString(16).padStart(6, '0')}  ${digits} ${row.map(b => (b >= 32 && b < 127 ? String.fromCharCode(b) : '.')).join('')}`);
  }
  return rows.join('\n');
}

function download(m) {
  const href = URL.createObjectURL(new Blob([bytesOf(m.body)], { type: 'application/octet-stream' }));
  Object.assign(document.createElement('a'), { href, download: `message-${m.id}.bin` }).click();
  URL.revokeObjectURL(href);
}

// messageView returns a function that draws the message, and remembers how its body is shown.
export function messageView(m, redraw) {
  let asHex = format.isBinary(m.body);
  let whole = false;
  const button = (label, change) => h('button.small', { onclick: () => { change(); redraw(); } }, label);
  return () => {
    const bytes = asHex && bytesOf(m.body);
    const [body, part] = asHex ? [bytes, partLength / 4] : [format.data(m.body), partLength];
    const shown = whole ? body : body.slice(0, part);
    return h('div.message',
      facts([
        ['Message ID', m.id],
        ['Class', m.class],
        ['Received', format.moment(m.received_at)],
        ['Subject', m.subject],
        ['Topic', m.topic],
        ['Key', m.key && format.data(m.key)],
        ['Position', `${m.partition} at ${m.offset}`],
        ['Cost', m.cost !== 1 && format.number(m.cost)],
      ]),
      m.headers.length > 0 && [h('h3', 'Headers'), h('pre', m.headers.map(e => `${e.name}: ${format.data(e.value)}`).join('\n'))],
      h('div.title', h('h3.muted', `Body, ${format.bytes(m.size)}`), m.size > 0 && [
        body.length > part && button(whole ? 'Show its start' : 'Show all of it', () => { whole = !whole; }),
        button(asHex ? 'As text' : 'As hex', () => { asHex = !asHex; }),
        button('Download', () => download(m)),
      ]),
      h('pre', { class: asHex && 'hex', tabindex: asHex && 0 }, (asHex ? hex(shown) : shown) || '(empty)'),
      shown.length < body.length && h('p.muted', 'This is only its start.'));
  };
}
