//! JSON numbers, compared and converted without rounding.

use std::cmp::Ordering;

/// Beyond it a 64-bit float has fewer values than there are whole numbers.
const EXACT_IN_A_FLOAT: u64 = 1 << 53;

/// The value `0.DIGITS × 10^point`. Its digits have no zero at either end, so zero has none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decimal {
    is_negative: bool,
    point: i64,
    digits: String,
}

/// Why a value is not a whole number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotWhole {
    Other,
    MayBeRounded,
}

impl Decimal {
    pub fn parse(text: &str) -> Option<Self> {
        let (is_negative, text) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
        if !is_digits(whole) || !is_digits(fraction) {
            return None;
        }
        let all = [whole, fraction].concat();
        let significant = all.trim_start_matches('0');
        let point = i64::from(exponent.parse::<i32>().ok()?) + significant.len() as i64
            - fraction.len() as i64;
        Some(match significant.trim_end_matches('0') {
            "" => Self { is_negative: false, point: i64::MIN, digits: String::new() },
            digits => Self { is_negative, point, digits: digits.to_owned() },
        })
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_size = (self.point, &self.digits).cmp(&(other.point, &other.digits));
        match (self.is_negative, other.is_negative) {
            (false, false) => by_size,
            (true, true) => by_size.reverse(),
            _ => other.is_negative.cmp(&self.is_negative),
        }
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub fn is_integer(text: &str) -> bool {
    is_digits(text.strip_prefix('-').unwrap_or(text))
}

/// A whole number as its digits, whether it is written `1790`, `1790.0` or `1.79e3`.
pub fn whole(text: &str) -> Result<String, NotWhole> {
    if is_integer(text) {
        return Ok(text.to_owned());
    }
    let Decimal { is_negative, point, digits } = Decimal::parse(text).ok_or(NotWhole::Other)?;
    if digits.is_empty() {
        return Ok("0".to_owned());
    }
    let zeros = u32::try_from(point - digits.len() as i64).map_err(|_| NotWhole::Other)?;
    let size =
        digits.parse::<u64>().ok().and_then(|size| size.checked_mul(10_u64.checked_pow(zeros)?));
    let size = size.filter(|&size| size < EXACT_IN_A_FLOAT).ok_or(NotWhole::MayBeRounded)?;
    Ok(format!("{}{size}", if is_negative { "-" } else { "" }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_number_is_whole_in_every_spelling_unless_it_may_be_rounded() {
        for (text, wanted) in [
            ("1790", Ok("1790")),
            ("1790.0", Ok("1790")),
            ("1.79e3", Ok("1790")),
            ("1.79E+03", Ok("1790")),
            ("179000e-2", Ok("1790")),
            ("-4.000", Ok("-4")),
            ("-0.0", Ok("0")),
            ("9007199254740991.0", Ok("9007199254740991")),
            ("123456789012345678901234567890", Ok("123456789012345678901234567890")),
            ("9007199254740992.0", Err(NotWhole::MayBeRounded)),
            ("1e400", Err(NotWhole::MayBeRounded)),
            ("1790.5", Err(NotWhole::Other)),
            ("1.00000000000000000001", Err(NotWhole::Other)),
            ("1e-1", Err(NotWhole::Other)),
            ("true", Err(NotWhole::Other)),
            ("", Err(NotWhole::Other)),
        ] {
            assert_eq!(whole(text), wanted.map(String::from), "{text}");
        }
    }

    #[test]
    fn numbers_compare_by_their_exact_value() {
        let ascending =
            "-1e3 -2 -1.5 -0.01 0 0.001 0.5 1 1.05 1.5 9 10 9007199254740992 9007199254740993 1e30";
        let numbers =
            Vec::from_iter(ascending.split(' ').map(|text| Decimal::parse(text).unwrap()));
        assert!(numbers.is_sorted_by(|a, b| a < b));
        assert_eq!(Decimal::parse("1.50e1"), Decimal::parse("15"));
    }
}
