// JSON that keeps every number as it was written, so that nobody approves or replays a rounded one.

/** Without it, this browser rounds numbers beyond 53 bits as it reads them. */
export const keepsNumbers = 'rawJSON' in JSON;

/** A number that JavaScript would print otherwise, such as `9007199254740993` or `1.0`. */
class Exact {
  /** @param {string} source */
  constructor(source) {
    this.source = source;
  }

  toJSON() {
    return JSON.rawJSON(this.source);
  }

  valueOf() {
    return Number(this.source);
  }
}

/**
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  // A reviver makes parsing several times slower, and short whole numbers do not need it.
  if (!keepsNumbers || !/(?:^|[:,[])\s*(?:-?\d{16,}|-?\d+[.eE][-+.\deE]+|-0)\s*(?:$|[,\]}])/.test(text)) {
    return JSON.parse(text);
  }
  return JSON.parse(text, (_, value, /** @type {{source: string} | undefined} */ context = undefined) =>
    typeof value === 'number' && context && context.source !== String(value) ? new Exact(context.source) : value);
}

/** @param {unknown} value */
export const pretty = (value) => JSON.stringify(value ?? null, null, 2);
