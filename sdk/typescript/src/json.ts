interface Message {
  toDict(): { type: string; data: object };
}

class TooDeep extends Error {}

/** One line of JSON. A `TypeError` says which part of the value, called `name`, has no such form. */
export function encode(value: unknown, name: string, maxDepth = Infinity): string {
  try {
    return JSON.stringify(plain(value, name, maxDepth) ?? null);
  } catch (error) {
    if (error instanceof TooDeep) {
      throw new TypeError(`${name} contains itself, or has more than ${maxDepth} levels`, { cause: error });
    }
    if (error instanceof RangeError && error.message.includes("call stack")) {
      throw new TypeError(`${name} contains itself, which is not JSON`, { cause: error });
    }
    throw error;
  }
}

/** Refuses what `JSON.stringify` would quietly turn into `null` or `{}`. */
function plain(value: unknown, path: string, levels: number): unknown {
  const refusal = (what: string) => new TypeError(`${path} ${what}, which is not JSON`);
  if (typeof value === "number" && !Number.isFinite(value)) throw refusal(`is ${value}`);
  if (typeof value === "string" && !value.isWellFormed()) throw refusal("has half of a surrogate pair");
  if (["bigint", "function", "symbol"].includes(typeof value)) throw refusal(`is of type ${typeof value}`);
  if (typeof value !== "object" || value === null) return value;
  if (levels === 0) throw new TooDeep();
  if (Array.isArray(value)) return value.map((item, index) => plain(item, `${path}[${index}]`, levels - 1));
  if (isMessage(value)) {
    const { type, data } = value.toDict();
    return plain({ ...data, type }, path, levels);
  }
  if ("toJSON" in value && typeof value.toJSON === "function") {
    return plain((value as { toJSON(): unknown }).toJSON(), path, levels);
  }
  const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (kind !== "Object") throw refusal(`is of type ${kind}`);
  const entries = Object.entries(value);
  if (entries.some(([key]) => !key.isWellFormed())) throw refusal("has a key with half of a surrogate pair");
  return Object.fromEntries(entries.map(([key, item]) => [key, plain(item, `${path}.${key}`, levels - 1)]));
}

/** The `toJSON` of LangChain's messages describes a constructor's call, where a contract expects `content`. */
function isMessage(value: object): value is Message {
  return "lc_serializable" in value && "toDict" in value && typeof value.toDict === "function";
}
