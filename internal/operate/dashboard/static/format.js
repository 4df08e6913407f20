// Figures as people read them.

const locale = 'en-US';
const whole = new Intl.NumberFormat(locale, { maximumFractionDigits: 0 });
const rough = new Intl.NumberFormat(locale, { maximumSignificantDigits: 2 });
const short = new Intl.NumberFormat(locale, { notation: 'compact', maximumSignificantDigits: 3 });

export const none = '–';
export const number = n => whole.format(n);
export const compact = n => short.format(n);
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;
export const rate = n => `${(n >= 10 ? whole : rough).format(n)}/s`;
export const sentence = text => text.charAt(0).toUpperCase() + text.slice(1);

export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
  const value = n / 1024 ** power;
  return `${(value >= 10 ? whole : rough).format(value)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

// span writes seconds in at most two units, such as 4.2s, 3m 05s or 12d 04h.
export function span(seconds) {
  const s = Math.round(seconds);
  const two = n => String(Math.floor(n)).padStart(2, '0');
  if (seconds < 10) return `${Math.round(Math.max(seconds, 0) * 10) / 10}s`;
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${two(s % 60)}s`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${two(s % 3600 / 60)}m`;
  return `${number(Math.floor(s / 86400))}d ${two(s % 86400 / 3600)}h`;
}

// brief is span, with milliseconds for less than a second.
export const brief = seconds => (seconds < 1 ? `${Math.round(seconds * 1000)}ms` : span(seconds));

const date = { month: 'short', day: 'numeric' };
const minute = { hour: '2-digit', minute: '2-digit', hourCycle: 'h23' };
const second = { ...minute, second: '2-digit' };
const writer = options => {
  const format = new Intl.DateTimeFormat(locale, options);
  return at => format.format(new Date(at));
};

// Times are in the browser's zone.
export const clock = writer(second);
export const dayAndMinute = writer({ ...date, ...minute });
export const moment = writer({ ...date, ...second, timeZoneName: 'short' });

// isBinary reports whether a producer's bytes, which the API gives as text or as base64, hold more than text.
export const isBinary = d => Boolean(d?.base64) || /[\0-\x08\x0e-\x1f\x7f]/.test(d?.text ?? '');

// data writes those bytes, with an escape for each that would not show.
export function data(d) {
  if (!d) return '(null)';
  const escape = c => `\\x${c.charCodeAt(0).toString(16).padStart(2, '0')}`;
  return d.base64 ? atob(d.base64).replace(/[^ -~]/g, escape) : (d.text ?? '').replace(/[\0-\x08\x0e-\x1f\x7f]/g, escape);
}
